#include "shoal/parallel/gradient_reducer.h"

namespace shoal {
namespace {

// Enough to hide a network's latency, and little enough that the last one, which nothing overlaps, is short.
constexpr size_t kBucketBytes = 8 << 20;

}  // namespace

void GradientReducer::adopt(const ParameterShard& holding, int64_t block, bool is_tied) {
  const Tensor gradient = holding.parameter->held.accumulator();
  if (!gradient) return;
  if (is_tied && rank_.size_along("pipeline") > 1) {
    const std::vector<int> stages = rank_.mesh.ranks_along({"pipeline"}, rank_.number);
    tied_.sum.group = {rank_.links, {stages.front(), stages.back()}, rank_.number, Channel::background};
    tied_gradients_.push_back(gradient);
  }
  if (holding.summed_axes.empty()) return;
  const auto [bucket, is_new] = buckets_.try_emplace(holding.summed_axes);
  if (is_new) bucket->second.sum.group = rank_.group(holding.summed_axes, Channel::background);
  gradients_[block].emplace_back(&bucket->second, gradient);
}

void GradientReducer::add_block(int64_t block) {
  for (const auto& [bucket, gradient] : gradients_[block]) {
    bucket->sum.tensors.push_back(gradient);
    bucket->bytes += gradient.byte_size();
    if (bucket->bytes >= kBucketBytes) send_off(*bucket);
  }
}

void GradientReducer::send_off(Bucket& bucket) {
  if (!bucket.sum.tensors.empty()) last_ = backend_.start(bucket.sum);
  bucket.sum.tensors.clear();
  bucket.bytes = 0;
}

void GradientReducer::finish() {
  for (auto& [axes, bucket] : buckets_) send_off(bucket);
  tied_.sum.tensors = tied_gradients_;
  send_off(tied_);
  backend_.finish(std::exchange(last_, 0));
}

}  // namespace shoal
