// The most that this CPU can do, measured.
#pragma once

#include "shoal/backends/cpu/hardware.h"

namespace shoal::cpu {

// Each is for a second on all the threads, and the best of several trials.
struct Limits {
  // Operations, two for a multiply-add, on registers with the instructions that the kernels' products use.
  double f32 = 0;
  double bf16 = 0;
  double int8 = 0;
  double int16 = 0;
  double bytes_read = 0;  // from more memory than the caches hold
};

// Takes about a second, and up to 1 GB of the memory that is free.
Limits measure_limits(int threads, const Kernels& kernels = best_kernels());

}  // namespace shoal::cpu
