// Prints the module for a bf16 attention and its backward pass, as it is written for cuDNN.
//   cudnn_module HEADS KV_HEADS HEAD_DIM WINDOW SEGMENT_ID...
// Its arguments are q, k, v, the segments and dy; its results y, dq, dk and dv.
#include <iostream>

#include "shoal/backends/xla/xla_backend.h"

int main(int count, char** words) {
  using namespace shoal;  // NOLINT(google-build-using-namespace)
  std::vector<int32_t> numbers;
  for (int i = 1; i < count; ++i) numbers.push_back(std::stoi(words[i]));
  const std::vector<int32_t> ids(numbers.begin() + 4, numbers.end());
  const op::AttentionSpec spec{numbers[2], 0.25F, numbers[3]};
  const auto backend = make_xla_backend({.attention = XlaAttention::cudnn, .is_rehearsal = true});
  const auto rows = [&](int64_t heads) {
    return backend->empty(DType::bf16, {std::ssize(ids), heads * spec.head_dim});
  };

  op::Attention forward{rows(numbers[0]),
                        rows(numbers[1]),
                        rows(numbers[1]),
                        backend->upload_ints(ids),
                        spec,
                        rows(numbers[0]),
                        backend->empty(DType::f32, {std::ssize(ids), numbers[0]})};
  op::AttentionBackward backward{forward.q,        forward.k,        forward.v,        forward.segments,
                                 forward.y,        forward.log_sums, rows(numbers[0]), spec,
                                 rows(numbers[0]), rows(numbers[1]), rows(numbers[1])};
  backend->run(forward);
  backend->run(backward);
  forward.log_sums = backward.log_sums = {};
  backend->submit();
  std::cout << backend->take_modules().front().text;
}
