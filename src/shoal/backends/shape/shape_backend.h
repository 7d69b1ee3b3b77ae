// The backend that computes nothing: it counts memory and writes down what it is asked to run.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "shoal/tensor/backend.h"

namespace shoal {

// Uploads need no bytes behind them, and downloads are zeros.
class ShapeBackend final : public Backend {
 public:
  ShapeBackend();

  Tensor empty(DType dtype, Shape shape) override;
  Tensor upload(const HostTensor& values, DType dtype) override;
  Tensor share(const HostTensor& values, DType dtype) override;
  HostTensor download(const Tensor& tensor) override;
  void run(const op::Operation& operation) override;

  // A line for each operation since the last call: its name and every field, tensors by type and shape.
  std::vector<std::string> take_record() { return std::exchange(record_, {}); }

  // Of tensors alone; operations' scratch memory is not counted.
  size_t live_bytes() const;
  size_t peak_bytes() const;

 private:
  struct Usage;
  class CountedBuffer;

  std::shared_ptr<Usage> usage_;
  std::vector<std::string> record_;
};

}  // namespace shoal
