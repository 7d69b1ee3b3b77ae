// Ends a model's reasoning after so many tokens.
#pragma once

#include "shoal/infer/token_constraint.h"
#include "shoal/text/reply_parser.h"
#include "shoal/text/tokenizer.h"

namespace shoal::serving {

// Once the thought has had `tokens`, only its closing marker may come. Otherwise it allows what `inner` does,
// or anything if that is null.
std::shared_ptr<TokenConstraint> limit_thought(const Tokenizer& tokenizer, const ReplyOptions& reply,
                                               int64_t tokens, std::shared_ptr<TokenConstraint> inner);

}  // namespace shoal::serving
