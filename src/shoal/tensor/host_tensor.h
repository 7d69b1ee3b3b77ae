// A tensor's values in this process's memory: what files hold, and what backends take in and give out.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "shoal/tensor/dtype.h"
#include "shoal/tensor/shape.h"

namespace shoal {

// Cheap to copy: copies share the bytes, which `owner` keeps alive. The bytes need not be aligned.
struct HostTensor {
  DType dtype = DType::f32;
  Shape shape;
  std::string_view bytes;
  std::shared_ptr<const void> owner;

  // A copy of the values in memory of its own.
  HostTensor copied_as(DType target) const;
};

using NamedTensors = std::map<std::string, HostTensor>;

}  // namespace shoal
