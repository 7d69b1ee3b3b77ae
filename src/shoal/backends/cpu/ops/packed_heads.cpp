#include "shoal/backends/cpu/ops/packed_heads.h"

namespace shoal::cpu {

PackedHeads::PackedHeads(Device& device, const Tensor& q, int64_t kv_heads, const op::AttentionSpec& spec,
                         bool bf16, std::vector<QueryRun> runs, const Reader& read)
    : device_(device),
      q_(q),
      kv_heads_(kv_heads),
      spec_(spec),
      bf16_(bf16 && q.dtype() == DType::bf16),
      runs_(std::move(runs)),
      blocks_before_{0} {
  std::vector<std::pair<int64_t, int64_t>> places;
  for (int64_t run = 0; run < std::ssize(runs_); ++run) {
    const int64_t end = ceil_div(runs_[run].position + runs_[run].rows, kAttentionBlock);
    for (int64_t block = first_block(run); block < end; ++block) places.emplace_back(run, block);
    blocks_before_.push_back(std::ssize(places));
  }
  packed_ = device.empty(DType::f32, {2 * kv_heads * std::ssize(places), block_floats(spec.head_dim)});
  scratch_ = device.empty(DType::f32, {device.team().size(), attention_scratch_floats(spec.head_dim)});
  device.team().run(packed_.rows(), [&](int64_t task, int thread) {
    const auto [run, block] = places[task / (2 * kv_heads)];
    const int64_t position = block * kAttentionBlock;
    const HeadRows rows{runs_[run], task % kv_heads, task / kv_heads % 2 == 1, position,
                        std::min(kAttentionBlock, runs_[run].position + runs_[run].rows - position)};
    float* to = blocks(run, rows.kv_head, rows.are_values) + (block - first_block(run)) * packed_.columns();
    device.kernels().pack_head(read(rows, scratch(thread)), rows.count, spec.head_dim, bf16_, to);
  });
}

int64_t PackedHeads::first_block(int64_t run) const {
  return op::first_visible(runs_[run].position, spec_.window) / kAttentionBlock;
}

float* PackedHeads::blocks(int64_t run, int64_t kv_head, bool are_values) const {
  const int64_t part = 2 * kv_head + (are_values ? 1 : 0);
  return data<float>(packed_) + (part * blocks_before_.back() + blocks_before_[run]) * packed_.columns();
}

QueryBlock PackedHeads::queries(int64_t run, int64_t row, int64_t head, const Tensor& y,
                                const Tensor& log_sums) const {
  const int64_t kv_head = head / (heads() / kv_heads_);
  const int64_t first_row = runs_[run].first_row + row;
  return {.q = matrix(q_).from(first_row, head * spec_.head_dim),
          .rows = std::min(kAttentionBlock, runs_[run].rows - row),
          .position = runs_[run].position + row,
          .head_dim = spec_.head_dim,
          .scale = spec_.scale,
          .cap = spec_.cap,
          .window = spec_.window,
          .bf16 = bf16_,
          .keys = blocks(run, kv_head, false),
          .values = blocks(run, kv_head, true),
          .first_block = first_block(run),
          .y = matrix(y).from(first_row, head * spec_.head_dim),
          .log_sums = matrix(log_sums).from(first_row, head)};
}

void PackedHeads::attend(const Tensor& y, const Tensor& log_sums) const {
  // A run's longest rows go first, so that threads finish together.
  std::vector<std::pair<int64_t, int64_t>> starts;
  for (int64_t run = 0; run < std::ssize(runs_); ++run) {
    for (int64_t block = ceil_div(runs_[run].rows, kAttentionBlock) - 1; block >= 0; --block)
      starts.emplace_back(run, block * kAttentionBlock);
  }
  device_.team().run(std::ssize(starts) * heads(), [&](int64_t task, int thread) {
    const auto [run, row] = starts[task % std::ssize(starts)];
    device_.kernels().attend_block(queries(run, row, task / std::ssize(starts), y, log_sums),
                                   scratch(thread));
  });
}

}  // namespace shoal::cpu
