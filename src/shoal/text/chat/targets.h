// Rendered text to tokens, and answers to targets.
#pragma once

#include "shoal/text/chat/answers.h"
#include "shoal/text/text_codec.h"
#include "shoal/text/tokenizer.h"

namespace shoal::chat {

// Adds no special tokens. A turn marker that touches foreign text stays text.
Encoding encode_rendered(const Tokenizer& tokenizer, std::span<const TokenId> turn_markers,
                         const jinja::Text& text);

TrainingTokens mark_targets(const Tokenizer& tokenizer, std::span<const TokenId> turn_markers,
                            std::span<const TokenId> stop_tokens, const TrainingText& text);

// Unless the last target is a stop token, puts `eos` after it as one more, in place of whatever followed.
// Earlier answers stay as they are, since serving shows them to the model as the template writes them.
// Returns whether it did.
bool end_last_answer(TrainingTokens& tokens, std::span<const TokenId> stop_tokens, TokenId eos);

// A turn marker that is spelt inside foreign text.
std::optional<TokenId> quoted_marker(const Tokenizer& tokenizer, std::span<const TokenId> turn_markers,
                                     const jinja::Text& text);

// The added tokens that the template wrote right after the last foreign text, white space apart.
std::vector<TokenId> closing_tokens(const Tokenizer& tokenizer, const jinja::Text& text);

}  // namespace shoal::chat
