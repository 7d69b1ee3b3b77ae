// The backend that computes at once, on this machine's cores.
#pragma once

#include <memory>

#include "shoal/backends/cpu/hardware.h"
#include "shoal/tensor/backend.h"

namespace shoal {

// Results are the same for any number of threads. Offloaded tensors go to a file in `offload_folder`, or else
// in the folder for temporary files.
std::unique_ptr<Backend> make_cpu_backend(int threads, const cpu::Kernels& kernels = cpu::best_kernels(),
                                          const std::string& offload_folder = "");

}  // namespace shoal
