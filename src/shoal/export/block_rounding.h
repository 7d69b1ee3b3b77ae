// Rounding matrices to blocks, on all threads.
#pragma once

#include "shoal/backends/cpu/device.h"

namespace shoal {

// What rounding needs to know of a matrix's inputs.
class InputFactor {
 public:
  // `products` is the sum of x x' over `rows` inputs x. `columns`, if any, is the order that the matrix has
  // them in.
  InputFactor(cpu::Device& device, const Tensor& products, int64_t rows, const std::vector<int64_t>& columns);

  // From the input with the least energy to that with the most.
  std::vector<int64_t> order;
  // In that order, the products are L D L', with ones on the diagonal of L, which this is, row by row.
  std::vector<float> lower;
  std::vector<float> importance;  // D, in the matrix's own order
};

// With a factor, the levels are chosen from the most important input down, each making up for the errors so
// far as well as the inputs' correlations allow, as in GPTQ. Nothing if a weight is not finite, or is too
// large.
std::optional<HostTensor> rounded_to_blocks(cpu::Device& device, const HostTensor& matrix, DType type,
                                            const InputFactor* factor);

}  // namespace shoal
