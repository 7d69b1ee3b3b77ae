// Frozen weights rounded to integers.
#pragma once

#include "shoal/nn/parameters.h"

namespace shoal {

// A matrix of the parameter's role in its quantized_type. It is rounded a few megabytes at a time, and mapped
// pages are given back as it goes.
Tensor quantize_weight(Backend& backend, const Parameter& parameter, const HostTensor& values, DType dtype);

// An [out, in] matrix in int8 or int4, for any backend to share. `backend` is a cpu one.
HostTensor rounded_on_host(Backend& backend, const HostTensor& values, DType dtype);

// The values that a parameter computes with when it is loaded with that quantisation: f32, or `values`
// themselves if quantisation leaves it alone.
HostTensor as_quantized(Backend& backend, const Parameter& parameter, const HostTensor& values,
                        std::optional<DType> asked);

}  // namespace shoal
