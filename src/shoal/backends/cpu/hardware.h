// What this CPU can do.
#pragma once

#include <string_view>
#include <vector>

namespace shoal::cpu {

struct Kernels;

// Every set of kernels that this CPU can run, narrowest first.
std::vector<const Kernels*> supported_kernels();

// The fastest of them. SHOAL_ISA, the name of a set, caps the choice.
const Kernels& best_kernels();

// As SHOAL_ISA spells it.
std::string_view isa_name(const Kernels& kernels);

// Whether these kernels multiply bf16 faster than f32.
bool is_faster_in_bf16(const Kernels& kernels);
// The same for 16-bit integers, on this CPU.
bool is_faster_in_int16(const Kernels& kernels);

// The physical cores that this process may use, given its affinity mask and its cgroup's CPU quota.
int usable_cores();

}  // namespace shoal::cpu
