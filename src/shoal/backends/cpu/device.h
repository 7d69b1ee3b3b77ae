// What the operations compute with: kernels, threads, memory, and tensors seen as pointers.
#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "shoal/backends/cpu/cpu_backend.h"
#include "shoal/backends/cpu/kernels.h"
#include "shoal/backends/cpu/thread_team.h"
#include "shoal/tensor/operations.h"

namespace shoal::cpu {

class Arena;
class OffloadFile;

// Packing b takes about as long as multiplying it by this many rows, and reading a as long as multiplying it
// by this many columns.
constexpr int64_t kPackingInRows = 16;
constexpr int64_t kReadingInColumns = 8;

class Memory : public Buffer {
 public:
  explicit Memory(void* address) : address_(address) {}
  void* address() const { return address_; }

  // As Backend's. Memory that is not the arena's stays.
  virtual void release() {}
  virtual void reacquire() {}

 protected:
  void move_to(void* address) { address_ = address; }

 private:
  void* address_;
};

// Each of these is null for an absent tensor.
template <class T>
T* data(const Tensor& tensor) {
  return tensor ? static_cast<T*>(static_cast<Memory*>(tensor.buffer())->address()) : nullptr;
}
inline Floats floats(const Tensor& tensor) { return {data<void>(tensor), tensor.dtype() == DType::bf16}; }
inline Matrix matrix(const Tensor& tensor) { return {floats(tensor), tensor ? tensor.columns() : 0, 1}; }

void set_zero(Floats to, int64_t count);

struct Run {
  int64_t first;
  int64_t count;
  int32_t id;
};

// The runs of equal values in ids[first, end).
std::vector<Run> runs_of(const Tensor& ids, int64_t first, int64_t end);
inline std::vector<Run> runs_of(const Tensor& ids) { return runs_of(ids, 0, ids.size()); }

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// No result depends on the number of threads: sums are split by the size of the work alone.
class Device {
 public:
  Device(int threads, const CpuOptions& options);

  const Kernels& kernels() const { return kernels_; }
  bool rounds_gradients() const { return rounds_gradients_; }
  ThreadTeam& team() { return team_; }
  OffloadFile& offload_file() { return *offload_file_; }
  Tensor empty(DType dtype, Shape shape);

  // On all threads. Products that are given together must not write what another reads or writes.
  void multiply(std::span<const Product> products);
  void multiply(const Product& product) { multiply({&product, 1}); }

  // Calls body(first, count) on all threads for consecutive pieces of `size` items of `width` elements each.
  template <class Body>
  void for_each_piece(int64_t size, int64_t width, const Body& body) {
    // About 5 microseconds of work, several times what it costs to hand a task out.
    constexpr int64_t kTaskElements = 16384;
    const int64_t piece = ceil_div(kTaskElements, std::max<int64_t>(width, 1));
    team_.run(ceil_div(size, piece),
              [&](int64_t task, int) { body(task * piece, std::min(piece, size - task * piece)); });
  }

  template <class Body>
  void for_each_row(int64_t rows, int64_t width, const Body& body) {
    for_each_piece(rows, width, [&](int64_t first, int64_t count) {
      for (int64_t row = first; row < first + count; ++row) body(row);
    });
  }

  void zero(Floats to, int64_t count);

 private:
  const Kernels& kernels_;
  bool rounds_gradients_;
  bool narrows_products_;
  ThreadTeam team_;
  std::shared_ptr<Arena> arena_;
  std::shared_ptr<OffloadFile> offload_file_;
  Tensor product_scratch_;
};

}  // namespace shoal::cpu
