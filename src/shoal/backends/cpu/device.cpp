#include "shoal/backends/cpu/device.h"

#include <cstring>

#include "shoal/backends/cpu/arena.h"
#include "shoal/backends/cpu/offload_file.h"

namespace shoal::cpu {
namespace {

class ArenaMemory final : public Memory {
 public:
  ArenaMemory(std::shared_ptr<Arena> arena, size_t bytes)
      : Memory(arena->allocate(bytes)), arena_(std::move(arena)), bytes_(bytes) {}
  ~ArenaMemory() override { release(); }
  ArenaMemory(const ArenaMemory&) = delete;
  ArenaMemory& operator=(const ArenaMemory&) = delete;

  void release() override {
    if (address() != nullptr) arena_->release(static_cast<char*>(address()), bytes_);
    move_to(nullptr);
  }
  void reacquire() override {
    if (address() == nullptr) move_to(arena_->allocate(bytes_));
  }

 private:
  std::shared_ptr<Arena> arena_;
  size_t bytes_;
};

}  // namespace

void set_zero(Floats to, int64_t count) {
  if (count > 0) std::memset(to.data, 0, count * (to.bf16 ? 2 : 4));
}

std::vector<Run> runs_of(const Tensor& ids, int64_t first, int64_t end) {
  const int32_t* id = data<int32_t>(ids);
  std::vector<Run> runs;
  for (int64_t i = first; i < end; ++i) {
    if (runs.empty() || runs.back().id != id[i]) runs.push_back({i, 0, id[i]});
    ++runs.back().count;
  }
  return runs;
}

Device::Device(int threads, const CpuOptions& options)
    : kernels_(*options.kernels),
      rounds_gradients_(options.rounds_gradients),
      narrows_products_(options.narrows_products && kernels_.multiply_int16 != nullptr),
      team_(threads),
      arena_(std::make_shared<Arena>()),
      offload_file_(std::make_shared<OffloadFile>(options.offload_folder)),
      product_scratch_(empty(DType::f32, {team_.size(), kProductScratchBytes / sizeof(float)})) {}

Tensor Device::empty(DType dtype, Shape shape) {
  auto memory = std::make_shared<ArenaMemory>(arena_, held_size_of(dtype, shape));
  return {dtype, std::move(shape), std::move(memory)};
}

void Device::zero(Floats to, int64_t count) {
  for_each_piece(count, 1, [&](int64_t first, int64_t size) { set_zero(to + first, size); });
}

}  // namespace shoal::cpu
