#include "shoal/backends/cpu/ops/execute.h"
#include "shoal/backends/cpu/ops/packed_heads.h"
#include "shoal/backends/cpu/ops/segment_tree.h"

namespace shoal::cpu {
namespace {

int64_t keys_of(const QueryRun& run) { return run.position + run.rows; }

// The segments that are not padding, longest first so that threads finish together; an id is an index in the
// tree. Each packs all the keys that it sees, so they come in lots that see no more than the batch has rows.
// Zeroes the padding's rows of `outputs`.
std::vector<std::vector<QueryRun>> real_segments(const SegmentTree& tree,
                                                 std::initializer_list<Tensor> outputs) {
  std::vector<QueryRun> segments;
  for (int32_t index = 0; index < std::ssize(tree.branches()); ++index) {
    const SegmentTree::Branch& run = tree.branches()[index];
    if (run.id != 0) {
      segments.push_back({run.first, run.count, run.position, index});
      continue;
    }
    for (const Tensor& output : outputs) set_zero(matrix(output).at(run.first), run.count * output.columns());
  }
  std::ranges::stable_sort(segments, std::greater(), keys_of);
  std::vector<std::vector<QueryRun>> lots;
  int64_t room = 0;
  for (const QueryRun& segment : segments) {
    if (keys_of(segment) > room) {
      lots.emplace_back();
      room = outputs.begin()->rows();
    }
    lots.back().push_back(segment);
    room -= keys_of(segment);
  }
  return lots;
}

template <class Operation>
PackedHeads packed_for(Device& device, const Operation& op, const Tensor& dy, const SegmentTree& tree,
                       std::vector<QueryRun> segments) {
  const int64_t head_dim = op.spec.head_dim;
  const bool bf16 = floats(op.k).bf16 && floats(op.v).bf16 && (!dy || floats(dy).bf16);
  const auto read = [&](const HeadRows& rows, float* room) {
    const Matrix all = matrix(rows.are_values ? op.v : op.k).from(0, rows.kv_head * head_dim);
    const auto row_of = [&](int64_t i) {
      return tree.row_at(tree.branches()[rows.run.id], rows.position + i);
    };
    if (row_of(rows.count - 1) - row_of(0) == rows.count - 1) return all.from(row_of(0));
    const Matrix gathered{{room, all.origin.bf16}, head_dim, 1};
    for (int64_t i = 0; i < rows.count; ++i)
      device.kernels().scale_add(1, all.at(row_of(i)), {}, gathered.at(i), head_dim);
    return gathered;
  };
  return {device, op.q, op.k.columns() / head_dim, op.spec, bf16, std::move(segments), read};
}

// With too few heads and segments to keep the threads busy, segments are cut into stretches. In each round a
// stretch of queries meets the stretch of keys that many before it, so no two tasks add to the same
// gradient, and every sum is taken in the order that one task for the whole segment would take it. Blocks
// of queries lie where those of keys do, so a branch's first may be short.
class Backward {
 public:
  // With forks, the gradients of keys and values are added to those of `op`.
  Backward(Device& device, const op::AttentionBackward& op, const SegmentTree& tree,
           std::vector<QueryRun> segments)
      : device_(device),
        op_(op),
        tree_(tree),
        packed_(packed_for(device, op, op.dy, tree, std::move(segments))),
        head_dim_(op.spec.head_dim),
        dk_(device.empty(DType::f32, {packed_.heads(), op.q.rows(), head_dim_})),
        dv_(device.empty(DType::f32, dk_.shape())) {}

  void run() {
    const std::vector<QueryRun>& segments = packed_.runs();
    int64_t blocks = 0;
    int64_t keys = 0;
    for (const QueryRun& segment : segments) {
      blocks_before_.push_back(blocks);
      keys_before_.push_back(std::exchange(keys, keys + keys_of(segment)));
      blocks += ceil_div(keys_of(segment), kAttentionBlock);
    }
    // Each task packs its queries again, which takes about a third as long as a block of keys.
    constexpr int64_t kTasksPerThread = 4;
    const int64_t threads = device_.team().size();
    const int64_t longest = ceil_div(keys_of(segments.front()), kAttentionBlock);
    stretch_ = ceil_div(blocks * packed_.heads(), threads == 1 ? 1 : kTasksPerThread * threads);
    is_cut_ = stretch_ < longest;
    dq_sums_ = device_.empty(DType::f32,
                             {is_cut_ ? blocks * packed_.heads() : threads, head_dim_ * kAttentionBlock});
    for (int64_t round = 0; round * stretch_ < longest; ++round) run_round(round);
    for (int64_t segment = 0; segment < std::ssize(segments); ++segment) sum_groups(segment);
  }

 private:
  void run_round(int64_t round) const {
    std::vector<std::pair<int64_t, int64_t>> stretches;
    for (int64_t segment = 0; segment < std::ssize(packed_.runs()); ++segment) {
      const int64_t blocks = ceil_div(keys_of(packed_.runs()[segment]), kAttentionBlock);
      for (int64_t first = round * stretch_; first < blocks; first += stretch_)
        stretches.emplace_back(segment, first);
    }
    device_.team().run(std::ssize(stretches) * packed_.heads(), [&](int64_t task, int thread) {
      const auto [segment, first] = stretches[task / packed_.heads()];
      const QueryRun& run = packed_.runs()[segment];
      const int64_t end = std::min(first + stretch_, ceil_div(keys_of(run), kAttentionBlock));
      for (int64_t block = std::max(first, run.position / kAttentionBlock); block < end; ++block)
        run_block(segment, task % packed_.heads(), block, first - round * stretch_, thread);
    });
  }

  // One block of queries, and the stretch of keys from `first_keys` on.
  void run_block(int64_t segment, int64_t head, int64_t block, int64_t first_keys, int thread) const {
    const QueryRun& run = packed_.runs()[segment];
    const int64_t position = std::max(block * kAttentionBlock, run.position);
    const int64_t row = position - run.position;
    const int64_t first_seen = op::first_visible(position, op_.spec.window) / kAttentionBlock;
    const int64_t end_keys = std::min(first_keys + stretch_, block + 1);
    if (end_keys <= first_seen) return;
    QueryBlock queries = packed_.queries(segment, row, head, op_.y, op_.log_sums);
    queries.rows = std::min(queries.rows, (block + 1) * kAttentionBlock - position);
    const int64_t first_row = run.first_row;
    const int64_t slot = is_cut_ ? (blocks_before_[segment] + block) * packed_.heads() + head : thread;
    const QueryBlockGradients gradients{
        .dy = matrix(op_.dy).from(first_row + row, head * head_dim_),
        .first_block = std::max(first_keys, first_seen),
        .end_block = end_keys,
        .dk = matrix(dk_).from(head * op_.q.rows() + keys_before_[segment]),
        .dv = matrix(dv_).from(head * op_.q.rows() + keys_before_[segment]),
        .dq_sums = data<float>(dq_sums_) + slot * dq_sums_.columns(),
        .dq = first_keys <= first_seen ? matrix(op_.dq).from(first_row + row, head * head_dim_) : Matrix{}};
    if (end_keys == block + 1) {
      set_zero(f32_at(gradients.dq_sums), dq_sums_.columns());
      const int64_t first_new = row == 0 ? 0 : position;
      for (const Matrix& sums : {gradients.dk, gradients.dv})
        set_zero(sums.at(first_new), (position + queries.rows - first_new) * head_dim_);
    }
    device_.kernels().attend_block_backward(queries, gradients, packed_.scratch(thread));
  }

  // Adds up the gradients of the query heads that share each KV head.
  void sum_groups(int64_t segment) const {
    const QueryRun& run = packed_.runs()[segment];
    const int64_t heads = packed_.heads();
    const int64_t group = op_.q.columns() / op_.k.columns();
    device_.for_each_piece(keys_of(run), heads * head_dim_, [&](int64_t first, int64_t count) {
      const int64_t row = keys_before_[segment] + first;
      for (const auto& [per_head, out] :
           {std::pair(matrix(dk_), matrix(op_.dk)), {matrix(dv_), matrix(op_.dv)}}) {
        for (int64_t head = 0; head < heads; head += group) {
          const Matrix sums = per_head.from(head * op_.q.rows() + row);
          for (int64_t other = 1; other < group; ++other)
            device_.kernels().scale_add(1, sums.at(other * op_.q.rows()), sums.origin, sums.origin,
                                        count * head_dim_);
          for (int64_t i = 0; i < count; ++i) {
            const Floats to =
                out.at(tree_.row_at(tree_.branches()[run.id], first + i), head / group * head_dim_);
            device_.kernels().scale_add(1, sums.at(i), op_.forks ? to : Floats{}, to, head_dim_);
          }
        }
      }
    });
  }

  Device& device_;
  const op::AttentionBackward& op_;
  const SegmentTree& tree_;
  PackedHeads packed_;
  int64_t head_dim_;
  Tensor dk_, dv_;  // f32 [heads, T, head_dim]
  Tensor dq_sums_;
  std::vector<int64_t> blocks_before_;  // each segment
  std::vector<int64_t> keys_before_;
  int64_t stretch_ = 0;  // in blocks
  bool is_cut_ = false;
};

}  // namespace

void execute(Device& device, const op::Attention& op) {
  const SegmentTree tree(op.segments, op.forks);
  for (std::vector<QueryRun>& lot : real_segments(tree, {op.y, op.log_sums}))
    packed_for(device, op, {}, tree, std::move(lot)).attend(op.y, op.log_sums);
}

void execute(Device& device, const op::AttentionBackward& op) {
  const SegmentTree tree(op.segments, op.forks);
  op::AttentionBackward summed = op;
  for (Tensor* sum : {&summed.dk, &summed.dv}) {
    if (!op.forks) break;
    if (sum->dtype() != DType::f32) *sum = device.empty(DType::f32, sum->shape());
    device.zero(floats(*sum), sum->size());
  }
  for (std::vector<QueryRun>& lot : real_segments(tree, {op.dq, op.dk, op.dv}))
    Backward(device, summed, tree, std::move(lot)).run();
  if (summed.dk.buffer() != op.dk.buffer()) execute(device, op::Add{summed.dk, {}, op.dk});
  if (summed.dv.buffer() != op.dv.buffer()) execute(device, op::Add{summed.dv, {}, op.dv});
}

}  // namespace shoal::cpu
