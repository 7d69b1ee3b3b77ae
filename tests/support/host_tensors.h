// Small tensors for tests of files that hold them.
#pragma once

#include <gtest/gtest.h>

#include <numeric>

#include "shoal/tensor/host_tensor.h"

namespace shoal::test {

// first, first + 1, ... in row-major order.
inline HostTensor counting_tensor(const Shape& shape, float first = 0, DType dtype = DType::f32) {
  std::vector<float> values(element_count(shape));
  std::iota(values.begin(), values.end(), first);
  const std::string_view bytes(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
  return HostTensor{DType::f32, shape, bytes}.copied_as(dtype);
}

inline ::testing::AssertionResult same_tensors(const NamedTensors& found, const NamedTensors& expected) {
  if (found.size() != expected.size()) return ::testing::AssertionFailure() << found.size() << " tensors";
  for (const auto& [name, tensor] : expected) {
    const auto other = found.find(name);
    if (other == found.end() || other->second.dtype != tensor.dtype || other->second.shape != tensor.shape ||
        other->second.bytes != tensor.bytes) {
      return ::testing::AssertionFailure() << name << " differs";
    }
  }
  return ::testing::AssertionSuccess();
}

}  // namespace shoal::test
