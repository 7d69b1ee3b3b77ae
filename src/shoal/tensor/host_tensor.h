// A tensor's values in this process's memory: what files hold, and what backends take in and give out.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "shoal/tensor/dtype.h"
#include "shoal/tensor/shape.h"

namespace shoal {

struct Derivation;

// Cheap to copy: copies share the bytes, which `owner` keeps alive. The bytes need not be aligned.
struct HostTensor {
  DType dtype = DType::f32;
  Shape shape;
  std::string_view bytes;
  std::shared_ptr<const void> owner;
  // In place of bytes, where a file has the values in another form. See computed().
  std::shared_ptr<const Derivation> derivation;

  // A copy of the values in memory of its own.
  HostTensor copied_as(DType target) const;
};

struct Derivation {
  std::vector<HostTensor> sources;
  // From those, with their bytes: `count` rows from `first` on. A row is the last dimension.
  std::function<HostTensor(const std::vector<HostTensor>& sources, int64_t first, int64_t count)> rows;
};

// For a `make` that can only give all of it.
HostTensor derived(DType dtype, Shape shape, std::vector<HostTensor> sources,
                   std::function<HostTensor(const std::vector<HostTensor>&)> make);

// With bytes: the tensor itself, unless it is derived. Each stored tensor passes through `fetch`, if given.
HostTensor computed(const HostTensor& tensor, HostTensor (*fetch)(const HostTensor&) = nullptr);

// The stored tensors that it is made of: itself, unless it is derived.
std::vector<HostTensor> stored_parts(const HostTensor& tensor);

// Those rows as a matrix, where they lie or yet to be derived.
HostTensor rows_of(const HostTensor& tensor, int64_t first, int64_t count);

using NamedTensors = std::map<std::string, HostTensor>;

}  // namespace shoal
