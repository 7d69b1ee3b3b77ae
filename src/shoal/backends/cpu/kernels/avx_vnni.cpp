#define SHOAL_LANES 8
#include "shoal/backends/cpu/kernels/table.h"

namespace shoal::cpu {

constinit const Kernels kAvxVnniKernels = kernel_table<false>("avx-vnni");

}  // namespace shoal::cpu
