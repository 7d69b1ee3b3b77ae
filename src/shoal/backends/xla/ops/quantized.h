// Quantised weights. The host rounds them with the cpu backend's kernels, so both backends compute with the
// same values. The devices hold [outputs, groups of 32 inputs, words], and widen them for each use.
#pragma once

#include "shoal/backends/xla/lowering.h"

namespace shoal::xla {

// Without values, in a rehearsal, y only takes its form.
void quantize_on_host(const op::Quantize& op, const std::optional<HostTensor>& weight);

// For Backend::share. Blocks are held as [outputs, blocks, words]: each group's levels, a word with the scale
// and the minimum, then the bytes of the runs. Without bytes, the tensor only takes its form.
Tensor in_words(const HostTensor& values);

// From [..., groups, words] to f32 [..., inputs].
Value dequantized(Value packed, DType dtype, int64_t inputs);

// A weight for a product with `input`, or a stack of them, in the tensor's own shape whether or not it is
// quantised.
Value read_weight(Lowering& l, const Tensor& weight, Value input, bool transposed = false);

}  // namespace shoal::xla
