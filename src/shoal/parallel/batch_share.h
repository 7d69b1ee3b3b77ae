// Which of a step's examples a rank takes, and in what passes.
#pragma once

#include <optional>

#include "shoal/nn/batch.h"
#include "shoal/parallel/layout.h"

namespace shoal {

struct PassShare {
  std::span<const Example> examples;  // none for a pass that is run only to keep in step with other ranks
  int64_t first_token = 0;            // its place among all the step's tokens
};

// The examples up to the next that starts a group. There must be one.
std::span<const Example> first_group(std::span<const Example> examples);

// Of a pass by default, whose first group has that many tokens.
constexpr int64_t most_scored_rows(int64_t tokens, bool shares) {
  return std::max(kFastPassTokens, tokens + (shares ? kFastPassTokens / 2 : 0));
}

// Of `micro_batch` groups each, or by default as many as fill `most_tokens`. A pass takes more that share
// their starts, as long as it has no more rows than the largest would have without; by default, than
// most_scored_rows.
std::vector<PassShare> passes_of(PassShare share, std::optional<int64_t> micro_batch,
                                 int64_t most_tokens = kFastPassTokens, const PrefixSharing& sharing = {});

// Ranks take consecutive groups, with about their share of the tokens. The layout must be settled.
PassShare share_of_rank(const Layout& layout, int rank, std::span<const Example> examples);

// That share in passes of `micro_batch` groups, or by default of as many as fill kFastPassTokens. Every rank
// gets at least one pass, and `in_step` equally many.
std::vector<PassShare> share_batch(const Layout& layout, int rank, std::span<const Example> examples,
                                   std::optional<int64_t> micro_batch, bool in_step,
                                   const PrefixSharing& sharing = {});

}  // namespace shoal
