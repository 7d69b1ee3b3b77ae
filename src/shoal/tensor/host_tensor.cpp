#include "shoal/tensor/host_tensor.h"

namespace shoal {

HostTensor HostTensor::copied_as(DType target) const {
  const size_t count = element_count(shape);
  const size_t size = count * size_of(target);
  const std::shared_ptr<void> memory(::operator new(size), [](void* address) { ::operator delete(address); });
  convert_elements(bytes.data(), dtype, memory.get(), target, count);
  return {target, shape, {static_cast<const char*>(memory.get()), size}, memory};
}

}  // namespace shoal
