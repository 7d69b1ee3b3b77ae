// Whether an attention goes to cuDNN, and in what rows.
#pragma once

#include <map>

#include "shoal/backends/xla/ops/lower.h"
#include "shoal/backends/xla/xla_backend.h"

namespace shoal::xla {

class AttentionChoice {
 public:
  // For the trials, which run on a backend of their own.
  using MakeBackend = std::unique_ptr<XlaBackend> (*)(const XlaOptions&);

  AttentionChoice(XlaOptions options, MakeBackend make_backend)
      : options_(std::move(options)), make_backend_(make_backend) {}

  SegmentRows rows_for(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& segments,
                       const op::AttentionSpec& spec);

 private:
  // Runs a small case both ways, once for each kind of attention, and warns if cuDNN fails or disagrees.
  // For a target it goes by what cuDNN supports.
  bool is_cudnn_sound(const op::AttentionSpec& spec, bool is_grouped);

  XlaOptions options_;
  MakeBackend make_backend_;
  bool are_ragged_ = false;
  std::map<std::tuple<int64_t, bool, bool>, bool> verdicts_;
};

}  // namespace shoal::xla
