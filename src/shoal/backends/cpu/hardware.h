// What this CPU can do.
#pragma once

#include <vector>

namespace shoal::cpu {

struct Kernels;

// Every set of kernels that this CPU can run, narrowest first.
std::vector<const Kernels*> supported_kernels();

// The fastest of them. SHOAL_ISA (portable, avx2, avx512 or avx512-bf16) caps the choice.
const Kernels& best_kernels();

// Whether these kernels multiply bf16 faster than f32.
bool is_faster_in_bf16(const Kernels& kernels);

// The physical cores that this process may use, given its affinity mask and its cgroup's CPU quota.
int usable_cores();

}  // namespace shoal::cpu
