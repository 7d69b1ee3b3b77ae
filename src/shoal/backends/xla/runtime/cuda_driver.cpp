#include "shoal/backends/xla/runtime/cuda_driver.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

namespace shoal {
namespace xla {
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

int card_count() {
  int count = 0;
  return ask_driver("cuInit", 0U) && ask_driver("cuDeviceGetCount", &count) ? count : 0;
}

OwnCards own_cards(int count, CardShare share) {
  if (count == 0) return {};
  const int each = std::max(count / share.processes, 1);
  const int most_on_a_card = (share.processes + count - 1) / count;
  OwnCards cards{{}, 1 / static_cast<float>(most_on_a_card), share.processes > 1};
  for (int i = 0; i < each; ++i) cards.ordinals.push_back((share.index * each + i) % count);
  return cards;
}

std::string cuda_library_versions() {
  int driver = 0;
  ask_driver("cuDriverGetVersion", &driver);
  return fmt::format("driver {}, cuDNN {}, cuBLAS {} {}", driver,
                     call_in("libcudnn.so.9", "cudnnGetVersion", size_t{0}),
                     call_in("libcublasLt.so.12", "cublasLtGetVersion", size_t{0}),
                     call_in("libcublasLt.so.13", "cublasLtGetVersion", size_t{0}));
}

}  // namespace xla

float free_share_of_cards() {
  using xla::ask_driver;
  float least = 1;
  for (int ordinal = 0, count = xla::card_count(); ordinal < count; ++ordinal) {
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

std::string visible_cards() {
  std::string names;
  for (int ordinal = 0, count = xla::card_count(); ordinal < count; ++ordinal) {
    int device = 0;
    std::array<char, 16> uuid{};
    if (xla::ask_driver("cuDeviceGet", &device, ordinal))
      xla::ask_driver("cuDeviceGetUuid_v2", &uuid, device);
    names.append(uuid.data(), uuid.size());
  }
  return names;
}

}  // namespace shoal
