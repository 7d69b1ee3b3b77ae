// Rounding matrices to the blocks of tensor/block_format.h, on all threads.
#pragma once

#include <memory>
#include <optional>

#include "shoal/tensor/host_tensor.h"
#include "shoal/tensor/tensor.h"

namespace shoal {
namespace cpu {
class Device;
}

// What rounding needs to know of a matrix's inputs.
struct InputFactor {
  // From the input with the least energy to that with the most.
  std::vector<int64_t> order;
  // In that order, the products are L D L', with ones on the diagonal of L, which this is, row by row.
  std::vector<float> lower;
  std::vector<float> importance;  // D, in the matrix's own order
};

class BlockRounder {
 public:
  explicit BlockRounder(int threads);

  // `products`, on a cpu backend, is the sum of x x' over `rows` inputs x. `columns`, if any, is the order
  // that the matrix has them in. Nothing if one is not finite.
  std::optional<InputFactor> factor_of(const Tensor& products, int64_t rows,
                                       const std::vector<int64_t>& columns);

  // With a factor, the levels are chosen from the most important input down, each making up for the errors so
  // far as well as the inputs' correlations allow, as in GPTQ. Nothing if a weight is not finite, or is too
  // large. With a seed, each weight goes up or down at random, with the odds that make it right on average.
  std::optional<HostTensor> rounded(const HostTensor& matrix, DType type, const InputFactor* factor,
                                    std::optional<uint64_t> seed = {});

  // Whether the nearest levels would take the matrix back towards `before`, as they do after a small change
  // to weights that already lay on such levels. It is judged by a few rows.
  bool would_undo(const HostTensor& matrix, const HostTensor& before, DType type);

  double squared_difference(const HostTensor& one, const HostTensor& other);

 private:
  std::shared_ptr<cpu::Device> device_;
};

}  // namespace shoal
