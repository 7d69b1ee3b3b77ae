// The StableHLO of each operation.
#pragma once

#include "shoal/backends/xla/lowering.h"
#include "shoal/backends/xla/xla_backend.h"

namespace shoal::xla {

// See Lowering::recompute_after.
struct Recompute {
  static constexpr auto kName = "recompute";
  Tensor after;
};

// To host memory, or back.
struct Relocate {
  static constexpr auto kName = "relocate";
  std::vector<Tensor> tensors;
  bool to_host = false;
};

constexpr int64_t kRowMultiple = 64;  // of the length of a row for cuDNN

// How cuDNN's attention lays out the segments of a batch's shard as rows.
struct SegmentRows {
  int64_t length = 0;        // that no segment exceeds; 0 for blockwise attention
  bool are_full = false;     // the shard is nothing but segments of that length
  bool is_stand_in = false;  // the calls only take cuDNN's memory, for a compiler that has no card to ask
};

template <class Op>
struct InRows {
  static constexpr auto kName = Op::kName;
  Op op;
  SegmentRows rows;
};

void lower(Lowering& l, const op::Fill& op);
void lower(Lowering& l, const op::Add& op);
void lower(Lowering& l, const op::TakeRows& op);
void lower(Lowering& l, const op::TakeRowsBackward& op);
void lower(Lowering& l, const op::PutRows& op);
void lower(Lowering& l, const op::SplitColumns& op);
void lower(Lowering& l, const op::JoinColumns& op);
void lower(Lowering& l, const op::Dropout& op);
void lower(Lowering& l, const op::Linear& op);
void lower(Lowering& l, const op::LinearBackward& op);
void lower(Lowering& l, const op::HeadLinear& op);
void lower(Lowering& l, const op::AddScaled& op);
void lower(Lowering& l, const op::AddColumns& op);
void lower(Lowering& l, const op::FindIds& op);
void lower(Lowering& l, const op::SquaredNorms& op);
void lower(Lowering& l, const op::Rescale& op);
void lower(Lowering& l, const op::RescaleBackward& op);
void lower(Lowering& l, const op::Norm& op);
void lower(Lowering& l, const op::NormBackward& op);
void lower(Lowering& l, const op::Activation& op);
void lower(Lowering& l, const op::ActivationBackward& op);
void lower(Lowering& l, const op::RotaryTable& op);
void lower(Lowering& l, const op::Rotary& op);
void lower(Lowering& l, const InRows<op::Attention>& placed);
void lower(Lowering& l, const InRows<op::AttentionBackward>& placed);
void lower(Lowering& l, const op::CachedAttention& op);
void lower(Lowering& l, const op::Multiply& op);
void lower(Lowering& l, const op::FactorGradient& op);
void lower(Lowering& l, const op::CausalConv& op);
void lower(Lowering& l, const op::CausalConvBackward& op);
void lower(Lowering& l, const op::Scan& op);
void lower(Lowering& l, const op::ScanBackward& op);
void lower(Lowering& l, const op::Route& op);
void lower(Lowering& l, const op::RouteBackward& op);
void lower(Lowering& l, const op::Combine& op);
void lower(Lowering& l, const op::CombineBackward& op);
void lower(Lowering& l, const op::HeadLoss& op);
void lower(Lowering& l, const op::Sample& op);
void lower(Lowering& l, const op::GradNorm& op);
void lower(Lowering& l, const op::AdamW& op);
void lower(Lowering& l, const XlaCall& op);
void lower(Lowering& l, const Recompute& op);
void lower(Lowering& l, const Relocate& op);

}  // namespace shoal::xla
