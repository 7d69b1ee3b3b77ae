#define SHOAL_LANES 4
#include "shoal/backends/cpu/kernels/table.h"

namespace shoal::cpu {

constinit const Kernels kPortableKernels = kernel_table<false>("portable");

}  // namespace shoal::cpu
