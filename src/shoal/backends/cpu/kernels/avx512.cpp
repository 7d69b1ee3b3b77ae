#define SHOAL_LANES 16
#include "shoal/backends/cpu/kernels/multiply_amx.h"
#include "shoal/backends/cpu/kernels/table.h"

namespace shoal::cpu {

constinit const Kernels kAvx512Kernels = kernel_table<false>("avx512");
constinit const Kernels kAvx512Bf16Kernels = kernel_table<true>("avx512-bf16");
constinit const Kernels kAmxKernels = with_amx(kernel_table<false>("amx"));

}  // namespace shoal::cpu
