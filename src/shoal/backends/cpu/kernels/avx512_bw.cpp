#define SHOAL_LANES 16
#include "shoal/backends/cpu/kernels/table.h"

namespace shoal::cpu {

constinit const Kernels kAvx512BwKernels = kernel_table<false>("avx512-bw");

}  // namespace shoal::cpu
