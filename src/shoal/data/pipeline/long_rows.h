// ActivationPolicy a row of many megabytes from being tokenised all at once.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "shoal/base/json_fwd.h"
#include "shoal/text/tokenizer.h"

namespace shoal {

// A row of fewer bytes needs neither of these.
constexpr size_t kLongRowBytes = 1 << 20;

// The next part of a long text, cut where the tokenizer gives the same ids for the parts as for the whole, if
// it knows such a place nearby.
std::string_view first_part(std::string_view text, const Tokenizer& tokenizer);

// For a row that is truncated at `tokens`: a copy in which long texts lack a middle that lies far beyond
// that. Their ends are kept, since a template may look there, as for the close of a reasoning block.
std::shared_ptr<Json> abridged_row(const Json& columns, int64_t tokens);

}  // namespace shoal
