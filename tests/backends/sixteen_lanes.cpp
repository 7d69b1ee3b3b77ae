// The kernels of AVX-512 compiled for any CPU, so that their tile sizes and bf16 pairs are tested everywhere.
#define SHOAL_LANES 16
#include "backends/sixteen_lanes.h"

#include "shoal/backends/cpu/kernels/table.h"

namespace shoal::test {

constinit const cpu::Kernels kSixteenLanes = cpu::kernel_table<false>("16 lanes");
constinit const cpu::Kernels kSixteenLanesInPairs = cpu::kernel_table<true>("16 lanes in bf16 pairs");

}  // namespace shoal::test
