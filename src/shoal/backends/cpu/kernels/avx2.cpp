#define SHOAL_LANES 8
#include "shoal/backends/cpu/kernels/table.h"

namespace shoal::cpu {

constinit const Kernels kAvx2Kernels = kernel_table<false>("avx2");

}  // namespace shoal::cpu
