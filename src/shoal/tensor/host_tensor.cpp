#include "shoal/tensor/host_tensor.h"

#include <algorithm>

namespace shoal {

HostTensor HostTensor::copied_as(DType target) const {
  if (derivation) return computed(*this).copied_as(target);
  const size_t count = element_count(shape);
  const size_t size = byte_size_of(target, shape);
  const std::shared_ptr<void> memory(::operator new(size), [](void* address) { ::operator delete(address); });
  if (target == dtype) {
    bytes.copy(static_cast<char*>(memory.get()), size);
  } else {
    convert_elements(bytes.data(), dtype, memory.get(), target, count);
  }
  return {target, shape, {static_cast<const char*>(memory.get()), size}, memory};
}

HostTensor derived(DType dtype, Shape shape, std::vector<HostTensor> sources,
                   std::function<HostTensor(const std::vector<HostTensor>&)> make) {
  const auto rows = [make = std::move(make), shape](const std::vector<HostTensor>& from, int64_t first,
                                                    int64_t count) {
    HostTensor whole = make(from);
    whole.shape = shape;
    return rows_of(whole, first, count);
  };
  return {.dtype = dtype,
          .shape = std::move(shape),
          .derivation = std::make_shared<Derivation>(Derivation{std::move(sources), rows})};
}

HostTensor computed(const HostTensor& tensor, HostTensor (*fetch)(const HostTensor&)) {
  if (!tensor.derivation) return fetch != nullptr ? fetch(tensor) : tensor;
  std::vector<HostTensor> sources = tensor.derivation->sources;
  for (HostTensor& source : sources) source = computed(source, fetch);
  HostTensor values = tensor.derivation->rows(sources, 0, element_count(tensor.shape) / tensor.shape.back());
  values.shape = tensor.shape;
  return values;
}

std::vector<HostTensor> stored_parts(const HostTensor& tensor) {
  if (!tensor.derivation) return {tensor};
  std::vector<HostTensor> parts;
  for (const HostTensor& source : tensor.derivation->sources) {
    for (HostTensor& part : stored_parts(source)) parts.push_back(std::move(part));
  }
  return parts;
}

HostTensor rows_of(const HostTensor& tensor, int64_t first, int64_t count) {
  HostTensor part{tensor.dtype, {count, tensor.shape.back()}, {}, tensor.owner};
  if (tensor.derivation) {
    const auto rows = [whole = tensor.derivation, first](const std::vector<HostTensor>& sources, int64_t from,
                                                         int64_t some) {
      return whole->rows(sources, first + from, some);
    };
    part.derivation = std::make_shared<Derivation>(Derivation{tensor.derivation->sources, rows});
  } else if (!tensor.bytes.empty()) {  // a plan's tensors have only shapes
    const size_t size = byte_size_of(tensor.dtype, {tensor.shape.back()});
    part.bytes = tensor.bytes.substr(first * size, count * size);
  }
  return part;
}

}  // namespace shoal
