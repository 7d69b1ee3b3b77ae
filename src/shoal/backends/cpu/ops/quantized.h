// Reading weights that may be quantised.
#pragma once

#include "shoal/backends/cpu/device.h"

namespace shoal::cpu {

// Outputs of a weight that are turned and rounded at a time, when a gradient goes back through it as
// integers.
constexpr int64_t kTurnedOutputs = 2048;

// The same weights, laid out as kernels.h describes.
Tensor in_panels(Device& device, const HostTensor& blocks);

// A product of one term, whose b is `weight`, on all threads.
void multiply_by_weight(Device& device, const Product& product, const Tensor& weight);

// A product whose first term has `weight`, as [outputs, inputs], for its b: the way of a gradient.
void multiply_back_by_weight(Device& device, const Product& product, const Tensor& weight);

void dequantize_row(const Kernels& kernels, const Tensor& table, int64_t row, Floats out);

}  // namespace shoal::cpu
