// The integer kernels of AVX-512 without VNNI, and the bf16 ones of AMX, compiled for any CPU.
#define SHOAL_LANES 16
#define SHOAL_PAIRED_BYTES
#include "backends/sixteen_lanes.h"
#include "shoal/backends/cpu/kernels/multiply_amx.h"
#include "shoal/backends/cpu/kernels/table.h"

namespace shoal::test {

constinit const cpu::Kernels kSixteenLanesInTiles =
    cpu::with_amx(cpu::kernel_table<false>("16 lanes with paired bytes, and bf16 in tiles"));

}  // namespace shoal::test
