#define SHOAL_LANES 4
#include "shoal/backends/cpu/kernels/table.h"

namespace shoal::cpu {

constinit const Kernels kNeonDotKernels = kernel_table<false>("neon-dot");

}  // namespace shoal::cpu
