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

// How many inputs a group or a block has.
int64_t quantized_run(DType dtype);
// From [..., groups, words] to f32 [..., inputs].
Value dequantized(Value packed, DType dtype, int64_t inputs);
// The same for a product. An accelerator's matrix units need both operands in one type, so there it is
// rounded.
Value widened(const Lowering& l, Value packed, DType dtype, int64_t inputs, Type operand);

// A weight for a product with `input`, or a stack of them, as the devices hold it.
Value read_stored(Lowering& l, const Tensor& weight, Value input);
// The same in the tensor's own shape. One that is quantised is widened.
Value read_weight(Lowering& l, const Tensor& weight, Value input, bool transposed = false);

}  // namespace shoal::xla
