// The backend that computes nothing: it counts memory, and writes down what it is asked to run.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "shoal/backends/shape/work.h"
#include "shoal/tensor/backend.h"

namespace shoal {

// Of the optimiser's last update.
struct UpdatedBytes {
  size_t gradients = 0;
  size_t state = 0;  // the moments, and the masters that have a rounded copy
};

// Uploads need no bytes behind them, and downloads are zeros.
class ShapeBackend final : public Backend {
 public:
  // Keeps a record of the operations.
  ShapeBackend();
  // Keeps their work instead.
  explicit ShapeBackend(const Expected& expected);

  Tensor empty(DType dtype, Shape shape) override;
  Tensor upload(const HostTensor& values, DType dtype) override;
  Tensor share(const HostTensor& values, DType dtype) override;
  HostTensor download(const Tensor& tensor) override;
  void run(const op::Operation& operation) override;
  Ticket start(const op::Operation& operation) override;
  void finish(Ticket ticket) override;
  void release(const Tensor& tensor) override;
  void reacquire(const Tensor& tensor) override;

  void expect(const Expected& expected) { expected_ = expected; }

  // A line for each operation since the last call: its name and every field, tensors by type and shape.
  std::vector<std::string> take_record() { return std::exchange(record_, {}); }
  // Since the last call, in order.
  std::vector<Work> take_work() { return std::exchange(work_, {}); }

  // Of tensors alone.
  size_t live_bytes() const;
  size_t peak_bytes() const;
  // The live ones that are read where a file is mapped.
  size_t mapped_bytes() const;
  // What the cpu backend would have in memory by now: also its scratch, messages, and the gaps in its arena.
  size_t resident_bytes() const;
  UpdatedBytes updated_bytes() const { return updated_; }

 private:
  struct Usage;
  class CountedBuffer;

  std::shared_ptr<Usage> usage_;
  std::optional<Expected> expected_;
  std::vector<std::string> record_;
  std::vector<Work> work_;
  Ticket last_ticket_ = 0;
  size_t message_bytes_ = 0;
  UpdatedBytes updated_;
};

}  // namespace shoal
