// Keys and values as the attention kernels read them, and the forward pass over them.
#pragma once

#include <functional>

#include "shoal/backends/cpu/device.h"

namespace shoal::cpu {

// Some consecutive tokens of one sequence, which attend to themselves and to what came before.
struct QueryRun {
  int64_t first_row;
  int64_t rows;
  int64_t position;  // of the first
  int32_t id;
};

// Of what one call of Kernels::pack_head is to pack.
struct HeadRows {
  const QueryRun& run;
  int64_t kv_head;
  bool are_values;
  int64_t position;
  int64_t count;
};

class PackedHeads {
 public:
  // May put the rows in `room`, which holds a block of them in f32.
  using Reader = std::function<Matrix(const HeadRows& rows, float* room)>;

  // Packs all that the runs see. `bf16` says that the keys, the values and any gradient are in bf16.
  PackedHeads(Device& device, const Tensor& q, int64_t kv_heads, const op::AttentionSpec& spec, bool bf16,
              std::vector<QueryRun> runs, const Reader& read);

  const std::vector<QueryRun>& runs() const { return runs_; }
  int64_t heads() const { return q_.columns() / spec_.head_dim; }
  float* scratch(int thread) const { return data<float>(scratch_) + thread * scratch_.columns(); }

  // The queries of a run from its row `row` on. log_sums is optional.
  QueryBlock queries(int64_t run, int64_t row, int64_t head, const Tensor& y, const Tensor& log_sums) const;

  void attend(const Tensor& y, const Tensor& log_sums) const;

 private:
  int64_t first_block(int64_t run) const;
  float* blocks(int64_t run, int64_t kv_head, bool are_values) const;

  Device& device_;
  Tensor q_;
  int64_t kv_heads_;
  op::AttentionSpec spec_;
  bool bf16_;
  std::vector<QueryRun> runs_;
  std::vector<int64_t> blocks_before_;  // for each run and for the end, in one head's keys
  Tensor packed_;
  Tensor scratch_;
};

}  // namespace shoal::cpu
