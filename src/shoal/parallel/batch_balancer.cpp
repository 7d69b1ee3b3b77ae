#include "shoal/parallel/batch_balancer.h"

#include <algorithm>
#include <numeric>

namespace shoal {
namespace {

// Nothing if examples are left over.
std::optional<std::vector<double>> shares_within(double seconds, std::span<const Example> examples,
                                                 std::span<const double> tokens_per_second) {
  std::vector<double> shares;
  size_t groups = std::ranges::count(examples, false, &Example::continues_group);
  for (const double rate : tokens_per_second) {
    double& tokens = shares.emplace_back();
    const size_t later_replicas = tokens_per_second.size() - shares.size();
    for (; !examples.empty(); examples = examples.subspan(first_group(examples).size()), --groups) {
      const double more = tokens + static_cast<double>(count_tokens(first_group(examples)));
      if (tokens > 0 && (more > rate * seconds || groups <= later_replicas)) break;
      tokens = more;
    }
  }
  return examples.empty() ? std::optional(shares) : std::nullopt;
}

}  // namespace

std::vector<double> quickest_shares(std::span<const Example> examples,
                                    std::span<const double> tokens_per_second) {
  std::vector<double> best(tokens_per_second.size(), 1);
  double too_short = 0;
  double enough = 4 * static_cast<double>(count_tokens(examples)) / std::ranges::min(tokens_per_second);
  for (int halving = 0; halving < 40; ++halving) {
    const double seconds = std::midpoint(too_short, enough);
    std::optional<std::vector<double>> shares = shares_within(seconds, examples, tokens_per_second);
    (shares ? enough : too_short) = seconds;
    if (shares) best = std::move(*shares);
  }
  return best;
}

BatchBalancer::BatchBalancer(Layout layout)
    : layout_(std::move(layout)),
      given_(layout_.batch_shares.size()),
      recent_tokens_(given_.size()),
      recent_seconds_(given_.size()) {}

std::vector<PassShare> BatchBalancer::passes(int rank, std::span<const Example> examples, int64_t micro_batch,
                                             const PrefixSharing& sharing) {
  if (std::ranges::min(recent_tokens_) > 0 && std::ranges::min(recent_seconds_) > 0) {
    std::vector<double> rates(given_.size());
    std::ranges::transform(recent_tokens_, recent_seconds_, rates.begin(), std::divides());
    layout_.batch_shares = quickest_shares(examples, rates);
  }
  for (const int replica : layout_.mesh.ranks()) {
    const PassShare all = share_of_rank(layout_, replica, examples);
    given_[layout_.mesh.index_along({"data"}, replica)] = static_cast<double>(count_tokens(all.examples));
  }
  return share_batch(layout_, rank, examples, micro_batch, false, sharing);
}

void BatchBalancer::record(std::span<const double> seconds) {
  constexpr double kWeightOfThePast = 0.75;
  for (size_t replica = 0; replica < given_.size(); ++replica) {
    if (given_[replica] == 0) continue;
    recent_tokens_[replica] = kWeightOfThePast * recent_tokens_[replica] + given_[replica];
    recent_seconds_[replica] = kWeightOfThePast * recent_seconds_[replica] + seconds[replica];
  }
}

}  // namespace shoal
