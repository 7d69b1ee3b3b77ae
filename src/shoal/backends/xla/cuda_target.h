// NVIDIA cards that programs can be compiled for without one being there.
#pragma once

#include <cstdint>
#include <string>

namespace shoal {

struct CudaTarget {
  std::string config;  // XLA's GpuTargetConfigProto, as text
  std::string kind;    // "NVIDIA H100 80GB HBM3"
  uint64_t memory_bytes = 0;
  int generation = 0;  // the compute capability's major number
};

// One of the known names, or a file with such a config. Throws InputError for anything else.
CudaTarget cuda_target(const std::string& name);

}  // namespace shoal
