// A PJRT plugin and its devices. Every call throws Error with the plugin's own message when it fails.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "shoal/backends/xla/cuda_target.h"
#include "shoal/backends/xla/hlo/builder.h"
#include "shoal/backends/xla/xla_devices.h"
#include "shoal/tensor/region.h"

namespace shoal::xla {

// One device's piece of a tensor.
using DeviceBuffer = std::shared_ptr<void>;
// A piece for each device, in the mesh's order.
using Shards = std::vector<DeviceBuffer>;

class Executable {
 public:
  virtual ~Executable() = default;

  // Returns before the devices have finished. Inputs that the module aliases to results are used up.
  virtual std::vector<Shards> run(std::span<const Shards* const> inputs, size_t results) = 0;
  virtual CompiledMemory memory() const = 0;
  virtual std::string serialized() const = 0;
};

class Client {
 public:
  virtual ~Client() = default;

  // With the memory that is free now.
  virtual XlaPlatform platform() const = 0;

  // The bytes are row-major, and free again when this returns.
  virtual DeviceBuffer send(int64_t device, const ArrayType& type, const void* bytes) = 0;
  // Begins a copy, which a later program that uses the buffer up does not disturb. The result waits for it,
  // and must be called once.
  virtual std::function<void()> receive(const DeviceBuffer& buffer, int64_t rank, std::span<char> bytes) = 0;
  virtual void wait_for(const DeviceBuffer& buffer) = 0;

  // The compiler may keep what it learns within `cache`, unless that is empty.
  virtual std::unique_ptr<Executable> compile(std::string_view module, Range devices, const Path& cache) = 0;
  virtual std::unique_ptr<Executable> load(std::string_view serialized) = 0;
};

// Clients last as long as the process, since an accelerator's takes its memory for good. `virtual_devices` is
// for xla-cpu alone, and the first call's `share` for cuda. Throws InputError if the plugin is missing, too
// old, or finds no device.
Client& open_client(std::string_view device, int64_t virtual_devices, CardShare share = {});

// Only compiles, for that many such cards. Throws InputError if the plugin is missing or refuses the target.
std::unique_ptr<Client> make_target_client(const CudaTarget& target, int64_t devices);

}  // namespace shoal::xla
