#include "shoal/backends/xla/runtime/cuda_driver.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

namespace shoal::xla {
namespace {

template <class Result, class... Arguments>
Result call_in(const char* library, const char* name, Result otherwise, Arguments... arguments) {
  void* loaded = dlopen(library, RTLD_LAZY | RTLD_LOCAL);
  void* function = loaded != nullptr ? dlsym(loaded, name) : nullptr;
  return function != nullptr ? reinterpret_cast<Result (*)(Arguments...)>(function)(arguments...) : otherwise;
}

template <class... Arguments>
bool ask_driver(const char* name, Arguments... arguments) {
  return call_in("libcuda.so.1", name, -1, arguments...) == 0;
}

}  // namespace

float usable_share() {
  const char* asked = std::getenv("XLA_CLIENT_MEM_FRACTION");
  const float share = asked != nullptr ? std::strtof(asked, nullptr) : 0;
  return share > 0 ? share : 0.9F;
}

float free_share_of_cards() {
  float least = 1;
  int count = 0;
  if (!ask_driver("cuInit", 0U) || !ask_driver("cuDeviceGetCount", &count)) return least;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    int device = 0;
    void* context = nullptr;
    if (!ask_driver("cuDeviceGet", &device, ordinal) ||
        !ask_driver("cuDevicePrimaryCtxRetain", &context, device))
      continue;
    if (ask_driver("cuCtxPushCurrent_v2", context)) {
      size_t free = 0;
      size_t total = 0;
      if (ask_driver("cuMemGetInfo_v2", &free, &total))
        least = std::min(least, static_cast<float>(free) / static_cast<float>(total));
      ask_driver("cuCtxPopCurrent_v2", &context);
    }
    ask_driver("cuDevicePrimaryCtxRelease_v2", device);
  }
  return least;
}

std::string cuda_library_versions() {
  int driver = 0;
  ask_driver("cuDriverGetVersion", &driver);
  return fmt::format("driver {}, cuDNN {}, cuBLAS {} {}", driver,
                     call_in("libcudnn.so.9", "cudnnGetVersion", size_t{0}),
                     call_in("libcublasLt.so.12", "cublasLtGetVersion", size_t{0}),
                     call_in("libcublasLt.so.13", "cublasLtGetVersion", size_t{0}));
}

}  // namespace shoal::xla
