// The backend that computes at once, on this machine's cores.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "shoal/backends/cpu/hardware.h"
#include "shoal/backends/cpu/limits.h"
#include "shoal/backends/cpu/shared_times.h"
#include "shoal/tensor/backend.h"

namespace shoal {

struct OperationTimes {
  double seconds = 0;
  cpu::SharedTimes shared;
};

// Is told of each operation that the calling thread has run, while its tensors hold their values.
using OperationWatcher = std::function<void(Backend&, const op::Operation&, const OperationTimes&)>;

struct CpuOptions {
  const cpu::Kernels* kernels = &cpu::best_kernels();
  std::string offload_folder;  // by default the one for temporary files
  // Gradients go back through quantised weights in 8-bit products, as activations go forward through them.
  bool rounds_gradients = false;
  // The large products of linear layers and heads with f32 results round their operands to 16-bit integers,
  // if the kernels can.
  bool narrows_products = false;
  OperationWatcher watch;
};

// Results are the same for any number of threads.
std::unique_ptr<Backend> make_cpu_backend(int threads, const CpuOptions& options = {});

}  // namespace shoal
