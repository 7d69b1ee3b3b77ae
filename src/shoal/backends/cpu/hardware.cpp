#include "shoal/backends/cpu/hardware.h"

#include <sched.h>
#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

#include <algorithm>
#include <array>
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

// Each architecture's, narrowest first.
const std::vector<std::string>& isa_names() {
  static const std::vector<std::string> kNames = {"portable",  "neon-dot", "neon-i8mm",   "avx2", "avx-vnni",
                                                  "avx512-bw", "avx512",   "avx512-bf16", "amx"};
  return kNames;
}

#if defined(__x86_64__)
// Compilers differ in which of the newer features they have names for.
std::array<unsigned, 4> extended_features(unsigned page) {
  std::array<unsigned, 4> words{};
  __get_cpuid_count(7, page, words.data(), &words[1], &words[2], &words[3]);
  return words;
}

bool has_avx_vnni() { return (extended_features(1)[0] >> 4 & 1) != 0; }

// Linux gives a process the tile registers only if it asks.
bool may_use_amx() {
  constexpr unsigned kBf16AndTiles = 1U << 22 | 1U << 24;
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  return (extended_features(0)[3] & kBf16AndTiles) == kBf16AndTiles &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}
#endif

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
  if (has_avx_vnni()) sets.push_back(&kAvxVnniKernels);
  if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
      !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl"))
    return sets;
  sets.push_back(&kAvx512BwKernels);
  if (!__builtin_cpu_supports("avx512vnni")) return sets;
  sets.push_back(&kAvx512Kernels);
  if (!__builtin_cpu_supports("avx512bf16")) return sets;
  sets.push_back(&kAvx512Bf16Kernels);
  if (may_use_amx()) sets.push_back(&kAmxKernels);
#elif defined(__aarch64__)
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) == 0) return sets;
  sets.push_back(&kNeonDotKernels);
  constexpr uint64_t kI8mmAndBf16 = HWCAP2_I8MM | HWCAP2_BF16;
  if ((getauxval(AT_HWCAP2) & kI8mmAndBf16) == kI8mmAndBf16) sets.push_back(&kNeonI8mmKernels);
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
  const std::vector<std::string>& names = isa_names();
  const auto most = std::ranges::find(names, cap);
  if (most == names.end())
    fail_input("SHOAL_ISA is '{}' but must be one of {}{}", cap, comma_list(names), did_you_mean(cap, names));
  while (std::ranges::find(names, sets.back()->name) > most) sets.pop_back();
  return *sets.back();
}

std::string_view isa_name(const Kernels& kernels) { return kernels.name; }

bool is_faster_in_bf16(const Kernels& kernels) { return kernels.name == kBf16Isa; }

// Without VNNI a product and its sum are two instructions. They beat f32 only where a third unit takes sums,
// which AVX-512 leaves none for, and where two units multiply integers. Intel's cores have two since Skylake,
// which brought CLFLUSHOPT, and AMD's since Zen 3, which brought VAES.
bool is_faster_in_int16(const Kernels& kernels) {
#if defined(__x86_64__)
  if (&kernels == &kAvx2Kernels) {
    const std::array<unsigned, 4> words = extended_features(0);
    return (__builtin_cpu_is("intel") != 0 ? words[1] & bit_CLFLUSHOPT : words[2] & bit_VAES) != 0;
  }
  if (&kernels == &kAvx512BwKernels) return false;
#endif
  return kernels.multiply_int16 != nullptr;
}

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
