// Whether an attention goes to cuDNN, and in what rows.
#pragma once

#include <map>

#include "shoal/backends/xla/ops/lower.h"
#include "shoal/backends/xla/xla_backend.h"

namespace shoal::xla {

class AttentionChoice {
 public:
  AttentionChoice(XlaOptions options, bool is_cuda);

  SegmentRows rows_for(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& segments,
                       const op::AttentionSpec& spec);

 private:
  // Runs a small case both ways, once for each kind of attention, and warns if cuDNN fails or disagrees.
  bool is_cudnn_sound(const op::AttentionSpec& spec, bool is_grouped);

  XlaOptions options_;
  bool is_cuda_;
  std::map<std::tuple<int64_t, bool, bool>, bool> verdicts_;
};

}  // namespace shoal::xla
