#include "shoal/backends/cpu/ops/execute.h"
#include "shoal/backends/cpu/ops/packed_heads.h"

namespace shoal::cpu {
namespace {

// The segments that are not padding, longest first so that threads finish together.
// Zeroes the padding's rows of `outputs`.
std::vector<QueryRun> real_segments(const Tensor& ids, std::initializer_list<Tensor> outputs) {
  std::vector<QueryRun> segments;
  for (const Run& run : runs_of(ids)) {
    if (run.id != 0) {
      segments.push_back({run.first, run.count, 0, run.id});
      continue;
    }
    for (const Tensor& output : outputs) set_zero(matrix(output).at(run.first), run.count * output.columns());
  }
  std::ranges::stable_sort(segments, std::greater(), &QueryRun::rows);
  return segments;
}

template <class Operation>
PackedHeads packed_for(Device& device, const Operation& op, const Tensor& dy,
                       std::vector<QueryRun> segments) {
  const int64_t head_dim = op.spec.head_dim;
  const bool bf16 = floats(op.k).bf16 && floats(op.v).bf16 && (!dy || floats(dy).bf16);
  return {device,
          op.q,
          op.k.columns() / head_dim,
          op.spec,
          bf16,
          std::move(segments),
          [&](const HeadRows& rows, float*) {
            return matrix(rows.are_values ? op.v : op.k)
                .from(rows.run.first_row + rows.position, rows.kv_head * head_dim);
          }};
}

// With too few heads and segments to keep the threads busy, segments are cut into stretches. In each round a
// stretch of queries meets the stretch of keys that many before it, so no two tasks add to the same
// gradient, and every sum is taken in the order that one task for the whole segment would take it.
class Backward {
 public:
  Backward(Device& device, const op::AttentionBackward& op)
      : device_(device),
        op_(op),
        packed_(packed_for(device, op, op.dy, real_segments(op.segments, {op.dq, op.dk, op.dv}))),
        head_dim_(op.spec.head_dim),
        dk_(device.empty(DType::f32, {packed_.heads(), op.q.rows(), head_dim_})),
        dv_(device.empty(DType::f32, dk_.shape())) {}

  void run() {
    const std::vector<QueryRun>& segments = packed_.runs();
    if (segments.empty()) return;
    int64_t blocks = 0;
    for (const QueryRun& segment : segments) {
      blocks_before_.push_back(blocks);
      blocks += ceil_div(segment.rows, kAttentionBlock);
    }
    // Each task packs its queries again, which takes about a third as long as a block of keys.
    constexpr int64_t kTasksPerThread = 4;
    const int64_t threads = device_.team().size();
    const int64_t longest = ceil_div(segments.front().rows, kAttentionBlock);
    stretch_ = ceil_div(blocks * packed_.heads(), threads == 1 ? 1 : kTasksPerThread * threads);
    is_cut_ = stretch_ < longest;
    dq_sums_ = device_.empty(DType::f32,
                             {is_cut_ ? blocks * packed_.heads() : threads, head_dim_ * kAttentionBlock});
    for (int64_t round = 0; round * stretch_ < longest; ++round) run_round(round);
    for (const QueryRun& segment : segments) sum_groups(segment);
  }

 private:
  void run_round(int64_t round) const {
    std::vector<std::pair<int64_t, int64_t>> stretches;
    for (int64_t segment = 0; segment < std::ssize(packed_.runs()); ++segment) {
      const int64_t blocks = ceil_div(packed_.runs()[segment].rows, kAttentionBlock);
      for (int64_t first = round * stretch_; first < blocks; first += stretch_)
        stretches.emplace_back(segment, first);
    }
    device_.team().run(std::ssize(stretches) * packed_.heads(), [&](int64_t task, int thread) {
      const auto [segment, first] = stretches[task / packed_.heads()];
      const int64_t end = std::min(first + stretch_, ceil_div(packed_.runs()[segment].rows, kAttentionBlock));
      for (int64_t block = first; block < end; ++block)
        run_block(segment, task % packed_.heads(), block, first - round * stretch_, thread);
    });
  }

  // One block of queries, and the stretch of keys from `first_keys` on.
  void run_block(int64_t segment, int64_t head, int64_t block, int64_t first_keys, int thread) const {
    const int64_t row = block * kAttentionBlock;
    const int64_t first_seen = op::first_visible(row, op_.spec.window) / kAttentionBlock;
    const int64_t end_keys = std::min(first_keys + stretch_, block + 1);
    if (end_keys <= first_seen) return;
    const QueryBlock queries = packed_.queries(segment, row, head, op_.y, op_.log_sums);
    const int64_t first_row = packed_.runs()[segment].first_row;
    const int64_t slot = is_cut_ ? (blocks_before_[segment] + block) * packed_.heads() + head : thread;
    const QueryBlockGradients gradients{
        .dy = matrix(op_.dy).from(first_row + row, head * head_dim_),
        .first_block = std::max(first_keys, first_seen),
        .end_block = end_keys,
        .dk = matrix(dk_).from(head * op_.q.rows() + first_row),
        .dv = matrix(dv_).from(head * op_.q.rows() + first_row),
        .dq_sums = data<float>(dq_sums_) + slot * dq_sums_.columns(),
        .dq = first_keys <= first_seen ? matrix(op_.dq).from(first_row + row, head * head_dim_) : Matrix{}};
    if (end_keys == block + 1) {
      set_zero(f32_at(gradients.dq_sums), dq_sums_.columns());
      for (const Matrix& sums : {gradients.dk, gradients.dv})
        set_zero(sums.at(row), queries.rows * head_dim_);
    }
    device_.kernels().attend_block_backward(queries, gradients, packed_.scratch(thread));
  }

  // Adds up the gradients of the query heads that share each KV head.
  void sum_groups(const QueryRun& segment) const {
    const int64_t heads = packed_.heads();
    const int64_t group = op_.q.columns() / op_.k.columns();
    device_.for_each_piece(segment.rows, heads * head_dim_, [&](int64_t first, int64_t count) {
      const int64_t row = segment.first_row + first;
      for (const auto& [per_head, out] :
           {std::pair(matrix(dk_), matrix(op_.dk)), {matrix(dv_), matrix(op_.dv)}}) {
        for (int64_t head = 0; head < heads; head += group) {
          const Matrix sums = per_head.from(head * op_.q.rows() + row);
          for (int64_t other = 1; other < group; ++other)
            device_.kernels().scale_add(1, sums.at(other * op_.q.rows()), sums.origin, sums.origin,
                                        count * head_dim_);
          for (int64_t i = 0; i < count; ++i)
            device_.kernels().scale_add(1, sums.at(i), {}, out.at(row + i, head / group * head_dim_),
                                        head_dim_);
        }
      }
    });
  }

  Device& device_;
  const op::AttentionBackward& op_;
  PackedHeads packed_;
  int64_t head_dim_;
  Tensor dk_, dv_;  // f32 [heads, T, head_dim]
  Tensor dq_sums_;
  std::vector<int64_t> blocks_before_;  // each segment
  int64_t stretch_ = 0;                 // in blocks
  bool is_cut_ = false;
};

}  // namespace

void execute(Device& device, const op::Attention& op) {
  packed_for(device, op, {}, real_segments(op.segments, {op.y, op.log_sums})).attend(op.y, op.log_sums);
}

void execute(Device& device, const op::AttentionBackward& op) { Backward(device, op).run(); }

}  // namespace shoal::cpu
