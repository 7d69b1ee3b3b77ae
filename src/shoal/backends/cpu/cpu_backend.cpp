#include "shoal/backends/cpu/cpu_backend.h"

#include "shoal/backends/cpu/lane.h"
#include "shoal/backends/cpu/ops/execute.h"
#include "shoal/backends/cpu/ops/quantized.h"
#include "shoal/backends/cpu/reserved_memory.h"
#include "shoal/base/error.h"
#include "shoal/base/stopwatch.h"

namespace shoal {
namespace cpu {
namespace {

class SharedMemory final : public Memory {
 public:
  explicit SharedMemory(const HostTensor& values)
      : Memory(const_cast<char*>(values.bytes.data())), owner_(values.owner) {}

 private:
  std::shared_ptr<const void> owner_;
};

class CpuBackend final : public Backend {
 public:
  CpuBackend(int threads, const CpuOptions& options) : device_(threads, options), watch_(options.watch) {}

  Tensor empty(DType dtype, Shape shape) override {
    if (dtype == DType::f16) fail("f16 is for storage only; upload it as f32 or bf16");
    return device_.empty(dtype, std::move(shape));
  }

  Tensor reserve(DType dtype, Shape shape) override {
    auto memory = std::make_shared<ReservedMemory>(byte_size_of(dtype, shape));
    return {dtype, std::move(shape), std::move(memory)};
  }

  Tensor upload(const HostTensor& values, DType dtype) override {
    Tensor tensor = empty(dtype, values.shape);
    const auto convert = [&](int64_t first, int64_t count) {
      convert_elements(values.bytes.data() + byte_size_of(values.dtype, {first}), values.dtype,
                       data<char>(tensor) + first * size_of(dtype), dtype, count);
    };
    convert(0, 0);  // refuses an impossible conversion here, as tasks may not throw
    device_.for_each_piece(tensor.size(), 1, convert);
    return tensor;
  }

  Tensor share(const HostTensor& values, DType dtype) override {
    if (has_blocks(dtype)) return in_panels(device_, values);
    if (is_quantized(dtype)) {
      Tensor copy = empty(dtype, values.shape);
      std::ranges::copy(values.bytes, data<char>(copy));
      return copy;
    }
    const bool is_usable = values.dtype == dtype || (values.dtype == DType::bf16 && dtype == DType::f32);
    const bool is_aligned = reinterpret_cast<uintptr_t>(values.bytes.data()) % size_of(values.dtype) == 0;
    if (!is_usable || dtype == DType::f16) return upload(values, dtype);
    if (!is_aligned || !values.owner) return upload(values, values.dtype);
    return {values.dtype, values.shape, std::make_shared<SharedMemory>(values)};
  }

  HostTensor download(const Tensor& tensor) override {
    return {tensor.dtype(),
            tensor.shape(),
            {data<char>(tensor), tensor.byte_size()},
            std::make_shared<Tensor>(tensor)};
  }

  void run(const op::Operation& operation) override {
    if (!watch_) {
      compute(operation);
      return;
    }
    device_.team().start_timing();
    const Stopwatch watch;
    compute(operation);
    watch_(*this, operation, {watch.seconds(), device_.team().stop_timing()});
  }

  Ticket start(const op::Operation& operation) override {
    return lane_.add([this, operation] { compute(operation); });
  }
  void finish(Ticket ticket) override { lane_.finish(ticket); }

  void release(const Tensor& tensor) override { static_cast<Memory*>(tensor.buffer())->release(); }
  void reacquire(const Tensor& tensor) override { static_cast<Memory*>(tensor.buffer())->reacquire(); }

  Tensor empty_rows(DType dtype, const Shape& expected, const Tensor& offsets) override {
    Shape shape = expected;
    shape[0] = data<int32_t>(offsets)[offsets.size() - 1];
    return empty(dtype, shape);
  }

 private:
  void compute(const op::Operation& operation) {
    std::visit([this](const auto& op) { execute(device_, op); }, operation);
  }

  Device device_;
  OperationWatcher watch_;
  Lane lane_;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Backend> make_cpu_backend(int threads, const CpuOptions& options) {
  return std::make_unique<cpu::CpuBackend>(threads, options);
}

}  // namespace shoal
