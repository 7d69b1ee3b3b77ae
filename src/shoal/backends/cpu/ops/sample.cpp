#include <cmath>
#include <limits>

#include "shoal/backends/cpu/ops/execute.h"

namespace shoal::cpu {
namespace {

struct Candidate {
  float weight;  // the probability, relative to the likeliest token's
  int32_t token;
};

bool is_likelier(const Candidate& a, const Candidate& b) {
  return a.weight > b.weight || (a.weight == b.weight && a.token < b.token);
}

double total_weight(const std::vector<Candidate>& candidates) {
  double total = 0;
  for (const Candidate& candidate : candidates) total += candidate.weight;
  return total;
}

void adjust_logits(const op::Sample& op, int64_t row, float* logits) {
  const int64_t vocabulary = op.logits.columns();
  const int64_t count = op.adjusted_tokens ? op.adjusted_tokens.columns() : 0;
  for (int64_t i = row * count; i < (row + 1) * count; ++i) {
    const int32_t token = data<int32_t>(op.adjusted_tokens)[i];
    if (token < 0 || token >= vocabulary) continue;
    const float penalty = data<float>(op.adjustments)[2 * i];
    const float penalized = logits[token] < 0 ? logits[token] * penalty : logits[token] / penalty;
    logits[token] = penalized + data<float>(op.adjustments)[2 * i + 1];
  }
  if (!op.allowed) return;
  const uint32_t* allowed = data<uint32_t>(op.allowed) + row * op.allowed.columns();
  for (int64_t token = 0; token < vocabulary; ++token) {
    if ((allowed[token / 32] >> (token % 32) & 1U) == 0)
      logits[token] = -std::numeric_limits<float>::infinity();
  }
}

// Keeps the fewest likeliest candidates that hold `share` of the weight.
void keep_nucleus(std::vector<Candidate>& candidates, float share) {
  const double total = total_weight(candidates);
  // Candidates this light cannot together fill what is cut off, so they need not be sorted.
  const double negligible = std::min(1.0, (1 - share) * total / static_cast<double>(candidates.size()));
  std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.weight < negligible; });
  std::ranges::sort(candidates, is_likelier);
  size_t kept = 1;
  for (double sum = candidates[0].weight; kept < candidates.size() && sum < share * total; ++kept) {
    sum += candidates[kept].weight;
  }
  candidates.resize(kept);
}

int32_t draw(const float* weights, int64_t vocabulary, const float* settings) {
  std::vector<Candidate> candidates;
  for (int32_t token = 0; token < vocabulary; ++token) {
    if (weights[token] > 0) candidates.push_back({weights[token], token});
  }
  if (settings[op::kTopK] >= 1 && settings[op::kTopK] < static_cast<float>(candidates.size())) {
    const auto end = candidates.begin() + static_cast<int64_t>(settings[op::kTopK]);
    std::partial_sort(candidates.begin(), end, candidates.end(), is_likelier);
    candidates.erase(end, candidates.end());
  }
  if (settings[op::kTopP] < 1) keep_nucleus(candidates, settings[op::kTopP]);
  const float least = std::min(settings[op::kMinP], 1.0F);
  std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.weight < least; });
  double left = settings[op::kUniform] * total_weight(candidates);
  for (const Candidate& candidate : candidates) {
    left -= candidate.weight;
    if (left < 0) return candidate.token;
  }
  return candidates.back().token;
}

// Overwrites the logits.
int32_t choose_token(const Kernels& kernels, float* logits, int64_t vocabulary, const float* settings) {
  const float maximum = kernels.max(logits, vocabulary);
  if (!std::isfinite(maximum)) return -1;
  const auto likeliest = static_cast<int32_t>(std::find(logits, logits + vocabulary, maximum) - logits);
  // Colder than this, scaling could overflow, and only ties could differ from the likeliest token anyway.
  constexpr float kColdest = 1e-6F;
  if (settings[op::kTemperature] < kColdest) return likeliest;
  kernels.scale_add(1 / settings[op::kTemperature], f32_at(logits), {}, f32_at(logits), vocabulary);
  if (!std::isfinite(logits[likeliest])) return likeliest;
  kernels.exp_sum(logits, logits[likeliest], f32_at(logits), vocabulary);
  return draw(logits, vocabulary, settings);
}

}  // namespace

void execute(Device& device, const op::Sample& op) {
  const Kernels& kernels = device.kernels();
  const int64_t vocabulary = op.logits.columns();
  const Tensor scratch = device.empty(DType::f32, {device.team().size(), vocabulary});
  device.team().run(op.logits.rows(), [&](int64_t row, int thread) {
    const float* given = data<float>(op.logits) + row * vocabulary;
    float* logits = data<float>(scratch) + thread * vocabulary;
    std::copy_n(given, vocabulary, logits);
    adjust_logits(op, row, logits);
    const float maximum = kernels.max(given, vocabulary);
    const float log_sum = maximum + std::log(kernels.exp_sum(given, maximum, {}, vocabulary));
    const float* settings = data<float>(op.settings) + row * op::kSampleSettings;
    const int32_t token = std::isfinite(log_sum) ? choose_token(kernels, logits, vocabulary, settings) : -1;
    data<int32_t>(op.tokens)[row] = token;
    data<float>(op.log_probs)[row] = token < 0 ? 0 : given[token] - log_sum;
  });
}

}  // namespace shoal::cpu
