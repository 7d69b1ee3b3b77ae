#include <array>
#include <cmath>
#include <numeric>

#include "shoal/backends/cpu/ops/execute.h"

namespace shoal::cpu {
namespace {

// The router's softmax for every token.
class RouterProbabilities {
 public:
  RouterProbabilities(Device& device, const Tensor& logits)
      : experts_(logits.columns()), values_(logits.size()), log_sums_(logits.rows()) {
    const Kernels& kernels = device.kernels();
    device.for_each_row(logits.rows(), 8 * experts_, [&](int64_t token) {
      const float* row = data<float>(logits) + token * experts_;
      const Floats out = f32_at(of(token));
      const float maximum = kernels.max(row, experts_);
      const float sum = kernels.exp_sum(row, maximum, out, experts_);
      kernels.scale_add(1 / sum, out, {}, out, experts_);
      log_sums_[token] = maximum + std::log(sum);
    });
  }

  const float* of(int64_t token) const { return &values_[token * experts_]; }
  float log_sum(int64_t token) const { return log_sums_[token]; }

 private:
  int64_t experts_;
  std::vector<float> values_;
  std::vector<float> log_sums_;
};

// Gives k distinct experts even if the logits are not numbers.
void choose_top(const float* logits, int64_t experts, int64_t k, int32_t* chosen) {
  for (int64_t rank = 0; rank < k; ++rank) {
    int32_t best = -1;
    for (int32_t expert = 0; expert < experts; ++expert) {
      const bool is_better = best < 0 || logits[expert] > logits[best];
      if (is_better && std::find(chosen, chosen + rank, expert) == chosen + rank) best = expert;
    }
    chosen[rank] = best;
  }
}

void choose_in_groups(const float* scores, int64_t experts, const op::Preference& preference, int64_t k,
                      int32_t* chosen) {
  const int64_t size = experts / preference.groups;
  std::vector<float> merits;
  for (const float* group = scores; group < scores + experts; group += size) {
    std::array<int32_t, 2> best{};
    choose_top(group, size, 2, best.data());
    merits.push_back(group[best[0]] + group[best[1]]);
  }
  std::vector<int32_t> groups(preference.chosen_groups);
  choose_top(merits.data(), preference.groups, preference.chosen_groups, groups.data());
  std::vector<float> allowed(experts, -INFINITY);
  for (const int32_t group : groups) std::copy_n(scores + group * size, size, &allowed[group * size]);
  choose_top(allowed.data(), experts, k, chosen);
}

float chosen_mass(const float* probabilities, const int32_t* chosen, int64_t k) {
  return std::accumulate(chosen, chosen + k, 0.0F,
                         [&](float sum, int32_t e) { return sum + probabilities[e]; });
}

std::vector<Run> real_examples(const Tensor& ids) {
  std::vector<Run> examples = runs_of(ids);
  std::erase_if(examples, [](const Run& run) { return run.id == 0; });
  return examples;
}

// The row of each token of each example.
template <class Op>
std::vector<std::vector<int64_t>> rows_of_examples(const Op& op) {
  std::vector<std::vector<int64_t>> examples;
  if (!op.members) {
    for (const Run& run : real_examples(op.examples)) {
      std::vector<int64_t>& rows = examples.emplace_back(run.count);
      std::iota(rows.begin(), rows.end(), run.first);
    }
    return examples;
  }
  const int32_t* members = data<int32_t>(op.members);
  for (int64_t i = 0; i < op.members.size(); i += 2) {
    if (i == 0 || members[i] != members[i - 2]) examples.emplace_back();
    examples.back().push_back(members[i + 1]);
  }
  return examples;
}

// How many of those rows' choices went to each expert, seated or not.
std::vector<float> choice_counts(const op::Routing& routing, std::span<const int64_t> rows) {
  const int64_t k = routing.choices.columns();
  std::vector<float> counts(routing.offsets.size() - 1);
  for (const int64_t row : rows) {
    for (int64_t i = 0; i < k; ++i) ++counts[data<int32_t>(routing.choices)[row * k + i]];
  }
  return counts;
}

// Those that are this rank's.
template <class Op>
std::vector<int64_t> own_rows(const Op& op, std::vector<int64_t> rows) {
  std::erase_if(rows, [&](int64_t row) {
    return row < op.first_token || row >= op.first_token + op.routing.seats.rows();
  });
  return rows;
}

// Leaves in `seats` the expert of each choice that gets a seat, and -1 for the others.
void admit(const op::Route& op, const Run& example) {
  const int64_t k = op.routing.choices.columns();
  const int64_t experts = op.logits.columns();
  // The nudge undoes the factor's rounding to f32, which could lose a seat where the product is whole.
  const double share =
      static_cast<double>(example.count * k) * op.capacity_factor * (1 + 1e-7) / static_cast<double>(experts);
  const int64_t capacity = op.capacity_factor > 0
                               ? std::max<int64_t>(1, static_cast<int64_t>(std::min(share, 1e9)))
                               : example.count;
  std::vector<int64_t> taken(experts);
  for (int64_t rank = 0; rank < k; ++rank) {
    for (int64_t i = example.first * k + rank; i < (example.first + example.count) * k; i += k) {
      const int32_t expert = data<int32_t>(op.routing.choices)[i];
      const bool is_seated = taken[expert]++ < capacity;
      const int64_t own = i - op.first_token * k;
      if (own < 0 || own >= op.weights.size()) continue;
      if (is_seated) {
        data<int32_t>(op.routing.seats)[own] = expert;
      } else {
        data<float>(op.weights)[own] = 0;
      }
    }
  }
}

// A counting sort, which turns the experts in `seats` into rows.
void sort_by_expert(const op::Routing& routing) {
  const int64_t count = routing.seats.size();
  auto* seats = data<int32_t>(routing.seats);
  auto* offsets = data<int32_t>(routing.offsets);
  int32_t* offsets_end = offsets + routing.offsets.size();
  std::fill(offsets, offsets_end, 0);
  for (int64_t i = 0; i < count; ++i) {
    if (seats[i] >= 0) ++offsets[seats[i] + 1];
  }
  std::partial_sum(offsets, offsets_end, offsets);
  std::vector<int32_t> next(offsets, offsets_end);
  std::fill_n(data<int32_t>(routing.sources), count, -1);
  for (int64_t i = 0; i < count; ++i) {
    if (seats[i] < 0) continue;
    seats[i] = next[seats[i]]++;
    data<int32_t>(routing.sources)[seats[i]] = static_cast<int32_t>(i / routing.seats.columns());
  }
}

void add_statistics(const op::Route& op, const RouterProbabilities& probabilities,
                    const std::vector<int64_t>& example) {
  const int64_t experts = op.logits.columns();
  const std::vector<float> counts = choice_counts(op.routing, example);
  double balance = 0;
  double z = 0;
  const std::vector<int64_t> own = own_rows(op, example);
  for (const int64_t token : own) {
    balance += std::inner_product(counts.begin(), counts.end(), probabilities.of(token), 0.0);
    z += std::pow(probabilities.log_sum(token), 2);
  }
  auto* statistics = data<float>(op.statistics);
  const std::vector<float> own_counts = choice_counts(op.routing, own);
  for (int64_t expert = 0; expert < experts; ++expert) statistics[expert] += own_counts[expert];
  statistics[experts] +=
      static_cast<float>(balance * static_cast<double>(experts) / static_cast<double>(example.size()));
  statistics[experts + 1] += static_cast<float>(z);
}

// Adds the gradient that reaches a token's probabilities through its weights.
void add_weight_gradient(const op::RouteBackward& op, int64_t token, const float* probabilities, float* dp) {
  const int64_t k = op.routing.choices.columns();
  const int32_t* chosen = data<int32_t>(op.routing.choices) + token * k;
  const int64_t own = (token - op.first_token) * k;
  const int32_t* seats = data<int32_t>(op.routing.seats) + own;
  const float mass = op.renormalize ? chosen_mass(probabilities, chosen, k) : 1;
  float through_mass = 0;
  for (int64_t rank = 0; rank < k; ++rank) {
    const float dweight = seats[rank] < 0 ? 0 : data<float>(op.dweights)[own + rank];
    dp[chosen[rank]] += dweight / mass;
    through_mass += dweight * probabilities[chosen[rank]] / (mass * mass);
  }
  for (int64_t rank = 0; op.renormalize && rank < k; ++rank) dp[chosen[rank]] -= through_mass;
}

}  // namespace

void execute(Device& device, const op::Route& op) {
  const int64_t experts = op.logits.columns();
  const int64_t k = op.routing.choices.columns();
  const RouterProbabilities probabilities(device, op.logits);
  device.for_each_row(op.logits.rows(), 8 * experts * k, [&](int64_t token) {
    int32_t* chosen = data<int32_t>(op.routing.choices) + token * k;
    std::fill_n(chosen, k, -1);
    const bool is_real = data<int32_t>(op.examples)[token] != 0;
    const float* scores =
        data<float>(op.preference.scores ? op.preference.scores : op.logits) + token * experts;
    if (is_real && op.preference.groups == 1) choose_top(scores, experts, k, chosen);
    if (is_real && op.preference.groups > 1) choose_in_groups(scores, experts, op.preference, k, chosen);
    const int64_t own = token - op.first_token;
    if (own < 0 || own >= op.weights.rows()) return;
    float* weights = data<float>(op.weights) + own * k;
    std::fill_n(weights, k, 0.0F);
    std::fill_n(data<int32_t>(op.routing.seats) + own * k, k, -1);
    if (!is_real) return;
    const float mass = op.renormalize ? chosen_mass(probabilities.of(token), chosen, k) : 1;
    for (int64_t rank = 0; rank < k; ++rank) weights[rank] = probabilities.of(token)[chosen[rank]] / mass;
  });
  for (const Run& example : real_examples(op.examples)) admit(op, example);
  if (op.statistics) {
    for (const std::vector<int64_t>& example : rows_of_examples(op))
      add_statistics(op, probabilities, example);
  }
  sort_by_expert(op.routing);
}

void execute(Device& device, const op::RouteBackward& op) {
  const int64_t experts = op.logits.columns();
  const float token_weight = *data<float>(op.token_weight);
  const RouterProbabilities probabilities(device, op.logits);
  device.zero(floats(op.dlogits), op.dlogits.size());
  std::vector<float> uses(op.dlogits.rows());
  for (const std::vector<int64_t>& example : rows_of_examples(op)) {
    const std::vector<float> counts = choice_counts(op.routing, example);
    const float per_choice =
        token_weight * op.balance * static_cast<float>(experts) / static_cast<float>(example.size());
    for (const int64_t token : own_rows(op, example)) {
      const Floats gradient = matrix(op.dlogits).at(token - op.first_token);
      device.kernels().scale_add(per_choice, f32_at(counts.data()), gradient, gradient, experts);
      ++uses[token - op.first_token];
    }
  }
  device.for_each_row(op.dlogits.rows(), 8 * experts, [&](int64_t row) {
    if (uses[row] == 0) return;
    const int64_t token = op.first_token + row;
    const float* p = probabilities.of(token);
    float* gradient = data<float>(op.dlogits) + row * experts;
    add_weight_gradient(op, token, p, gradient);
    const float shift = 2 * token_weight * op.z * probabilities.log_sum(token) * uses[row] -
                        std::inner_product(p, p + experts, gradient, 0.0F);
    for (int64_t expert = 0; expert < experts; ++expert)
      gradient[expert] = p[expert] * (gradient[expert] + shift);
  });
}

}  // namespace shoal::cpu
