// Checks that serving would read the calls that are trained as the calls that were given.
#pragma once

#include <span>

#include "shoal/text/reply_format.h"
#include "shoal/text/text_codec.h"

namespace shoal::chat {

constexpr const char* kMisreadCallNote =
    "the chat template writes a call so that it is read back differently";

// Formats that escape nothing cannot write every value, and some templates garble a second call.
// True of a format that can lose nothing. `tokens` were made from `messages` and `tools`.
bool calls_read_back(const Tokenizer& tokenizer, std::span<const TokenId> stop_tokens,
                     const ReplyFormat& format, const TrainingTokens& tokens, const Json& messages,
                     const Json& tools);

}  // namespace shoal::chat
