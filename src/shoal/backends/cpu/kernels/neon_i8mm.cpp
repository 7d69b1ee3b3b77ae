#define SHOAL_LANES 4
#include "shoal/backends/cpu/kernels/table.h"

namespace shoal::cpu {

constinit const Kernels kNeonI8mmKernels = kernel_table<true>("neon-i8mm");

}  // namespace shoal::cpu
