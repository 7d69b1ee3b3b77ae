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

// The `count` largest of the values above `floor`, largest first.
std::vector<Candidate> largest(const float* values, int64_t size, int64_t count, float floor) {
  std::vector<Candidate> heap;  // with the least likely on top
  for (int32_t token = 0; token < size; ++token) {
    if (values[token] <= floor) continue;
    if (std::ssize(heap) == count) {
      std::ranges::pop_heap(heap, is_likelier);
      heap.pop_back();
    }
    heap.push_back({values[token], token});
    std::ranges::push_heap(heap, is_likelier);
    if (std::ssize(heap) == count) floor = heap.front().weight;
  }
  std::ranges::sort_heap(heap, is_likelier);
  return heap;
}

std::vector<Candidate> top_candidates(const float* weights, int64_t vocabulary, float top_k) {
  if (top_k >= 1 && top_k < static_cast<float>(vocabulary)) {
    return largest(weights, vocabulary, static_cast<int64_t>(top_k), 0.0F);
  }
  std::vector<Candidate> candidates;
  candidates.reserve(vocabulary);
  for (int32_t token = 0; token < vocabulary; ++token) {
    if (weights[token] > 0) candidates.push_back({weights[token], token});
  }
  return candidates;
}

int32_t draw(const float* weights, int64_t vocabulary, const float* settings) {
  std::vector<Candidate> candidates = top_candidates(weights, vocabulary, settings[op::kTopK]);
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

int32_t pick_token(const Kernels& kernels, const op::Sample& op, int64_t row, float* scratch) {
  const int64_t vocabulary = op.logits.columns();
  const float* given = data<float>(op.logits) + row * vocabulary;
  // A maximum can miss a NaN. A sum of squares is NaN only if there is one.
  if (!std::isfinite(kernels.max(given, vocabulary)) ||
      std::isnan(kernels.dot(f32_at(given), f32_at(given), vocabulary))) {
    return -1;
  }
  if (const int32_t forced = op.forced ? data<int32_t>(op.forced)[row] : -1; forced >= 0) {
    return forced < vocabulary ? forced : -1;
  }
  std::copy_n(given, vocabulary, scratch);
  adjust_logits(op, row, scratch);
  return choose_token(kernels, scratch, vocabulary, data<float>(op.settings) + row * op::kSampleSettings);
}

void score_token(const Kernels& kernels, const op::Sample& op, int64_t row, int32_t token) {
  const int64_t vocabulary = op.logits.columns();
  const float* given = data<float>(op.logits) + row * vocabulary;
  const float maximum = kernels.max(given, vocabulary);
  const float log_sum = std::log(kernels.exp_sum(given, maximum, {}, vocabulary));
  data<float>(op.log_probs)[row] = token < 0 ? 0 : given[token] - maximum - log_sum;
  const int64_t count = op.top_tokens ? op.top_tokens.columns() : 0;
  if (count == 0) return;
  std::vector<Candidate> best;
  if (token >= 0) best = largest(given, vocabulary, count, -std::numeric_limits<float>::infinity());
  for (int64_t i = 0; i < count; ++i) {
    const bool exists = i < std::ssize(best);
    data<int32_t>(op.top_tokens)[row * count + i] = exists ? best[i].token : -1;
    data<float>(op.top_log_probs)[row * count + i] = exists ? best[i].weight - maximum - log_sum : 0;
  }
}

}  // namespace

void execute(Device& device, const op::Sample& op) {
  const int64_t vocabulary = op.logits.columns();
  const Tensor scratch = device.empty(DType::f32, {device.team().size(), vocabulary});
  device.team().run(op.logits.rows(), [&](int64_t row, int thread) {
    const int32_t token = pick_token(device.kernels(), op, row, data<float>(scratch) + thread * vocabulary);
    data<int32_t>(op.tokens)[row] = token;
    if (op.log_probs) score_token(device.kernels(), op, row, token);
  });
}

}  // namespace shoal::cpu
