#include "shoal/backends/cpu/hardware.h"

#include <sched.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <set>
#include <string>

#include "shoal/backends/cpu/kernels.h"
#include "shoal/base/control_groups.h"
#include "shoal/base/error.h"
#include "shoal/base/wording.h"

namespace shoal::cpu {
namespace {

constexpr std::string_view kBf16Isa = "avx512-bf16";

std::string first_line_of(const std::string& path) {
  std::ifstream file(path);
  std::string line;
  std::getline(file, line);
  return line;
}

// Intel's cores have the bf16 dot instruction too, but run it slower than two f32 multiply-adds.
bool bf16_dot_pays() {
#if defined(__x86_64__)
  return __builtin_cpu_is("amd") != 0;
#else
  return false;
#endif
}

}  // namespace

std::vector<const Kernels*> supported_kernels() {
  std::vector<const Kernels*> sets = {&kPortableKernels};
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("f16c"))
    return sets;
  sets.push_back(&kAvx2Kernels);
  if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
      !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl") ||
      !__builtin_cpu_supports("avx512vnni")) {
    return sets;
  }
  sets.push_back(&kAvx512Kernels);
  if (__builtin_cpu_supports("avx512bf16")) sets.push_back(&kAvx512Bf16Kernels);
#endif
  return sets;
}

const Kernels& best_kernels() {
  std::vector<const Kernels*> sets = supported_kernels();
  const char* cap = std::getenv("SHOAL_ISA");
  if (cap == nullptr || *cap == '\0') {
    if (is_faster_in_bf16(*sets.back()) && !bf16_dot_pays()) sets.pop_back();
    return *sets.back();
  }
  const std::vector<std::string> names = {"portable", "avx2", "avx512", std::string(kBf16Isa)};
  const size_t index = std::ranges::find(names, cap) - names.begin();
  if (index == names.size()) {
    fail_input("SHOAL_ISA is '{}' but must be one of {}{}", cap, comma_list(names), did_you_mean(cap, names));
  }
  return *sets[std::min(index, sets.size() - 1)];
}

std::string_view isa_name(const Kernels& kernels) { return kernels.name; }

bool is_faster_in_bf16(const Kernels& kernels) { return kernels.name == kBf16Isa; }

int usable_cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) return 1;
  std::set<std::string> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    const std::string siblings =
        first_line_of(fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu));
    cores.insert(siblings.empty() ? std::to_string(cpu) : siblings);
  }
  const auto count = static_cast<int64_t>(cores.size());
  // A container or a service is often allowed less time than the cores it can see.
  const int64_t quota = cpu_quota_of_groups("/");
  return static_cast<int>(quota > 0 ? std::min(quota, count) : count);
}

}  // namespace shoal::cpu
