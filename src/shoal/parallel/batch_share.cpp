#include "shoal/parallel/batch_share.h"

#include <algorithm>
#include <numeric>

namespace shoal {
namespace {

// A group goes to the rank whose share holds its middle.
std::vector<PassShare> shares_of_ranks(const Layout& layout, std::span<const Example> examples) {
  const int64_t ranks = layout.mesh.size_along(batch_axes());
  const int64_t each = ranks / std::ssize(layout.batch_shares);
  const double scale = static_cast<double>(count_tokens(examples)) / static_cast<double>(each) /
                       std::reduce(layout.batch_shares.begin(), layout.batch_shares.end());
  std::vector<PassShare> shares;
  double end = 0;
  int64_t token = 0;
  for (int64_t rank = 0; rank < ranks; ++rank) {
    end += layout.batch_shares[rank / each] * scale;
    const int64_t first_token = token;
    size_t count = 0;
    while (count < examples.size()) {
      const std::span<const Example> group = first_group(examples.subspan(count));
      const int64_t length = count_tokens(group);
      if (rank + 1 < ranks && static_cast<double>(2 * token + length) > 2 * end) break;
      token += length;
      count += group.size();
    }
    shares.push_back({examples.first(count), first_token});
    examples = examples.subspan(count);
  }
  return shares;
}

}  // namespace

std::span<const Example> first_group(std::span<const Example> examples) {
  return {examples.begin(), std::ranges::find(examples.subspan(1), false, &Example::continues_group)};
}

std::vector<PassShare> passes_of(PassShare share, std::optional<int64_t> micro_batch, int64_t most_tokens,
                                 const PrefixSharing& sharing) {
  int64_t most_rows = 0;
  if (micro_batch && sharing.is_on) {
    for (const PassShare& apart : passes_of(share, micro_batch))
      most_rows = std::max(most_rows, count_tokens(apart.examples));
  }
  std::vector<PassShare> passes;
  while (!share.examples.empty()) {
    if (!micro_batch) most_rows = most_scored_rows(count_tokens(first_group(share.examples)), true);
    PrefixTree tree(sharing);
    size_t count = 0;
    for (int64_t groups = 0; count < share.examples.size(); ++groups) {
      const std::span<const Example> group = first_group(share.examples.subspan(count));
      const int64_t rows_apart = tree.size() + count_tokens(group);
      tree.add(group);
      const bool fits = micro_batch ? groups < *micro_batch : tree.size() <= most_tokens;
      if (groups > 0 && !fits && (tree.size() == rows_apart || tree.size() > most_rows)) break;
      count += group.size();
    }
    passes.push_back({share.examples.first(count), share.first_token});
    share = {share.examples.subspan(count), share.first_token + count_tokens(passes.back().examples)};
  }
  return passes;
}

PassShare share_of_rank(const Layout& layout, int rank, std::span<const Example> examples) {
  return shares_of_ranks(layout, examples)[layout.mesh.index_along(batch_axes(), rank)];
}

std::vector<PassShare> share_batch(const Layout& layout, int rank, std::span<const Example> examples,
                                   std::optional<int64_t> micro_batch, bool in_step,
                                   const PrefixSharing& sharing) {
  const std::vector<PassShare> shares = shares_of_ranks(layout, examples);
  const auto passes_at = [&](size_t place) {
    return passes_of(shares[place], micro_batch, kFastPassTokens, sharing);
  };
  std::vector<PassShare> passes = passes_at(layout.mesh.index_along(batch_axes(), rank));
  size_t count = std::max<size_t>(passes.size(), 1);
  for (size_t other = 0; in_step && other < shares.size(); ++other)
    count = std::max(count, passes_at(other).size());
  passes.resize(count);
  return passes;
}

}  // namespace shoal
