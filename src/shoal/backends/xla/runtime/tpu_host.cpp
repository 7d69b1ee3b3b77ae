#include "shoal/backends/xla/runtime/tpu_host.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <numeric>

namespace shoal::xla {
namespace {

unsigned pci_id(const Path& file) {
  unsigned id = 0;
  std::ifstream(file) >> std::hex >> id;
  return id;
}

}  // namespace

bool has_tpu(const Path& pci_devices) {
  // Google's network cards have its vendor id too.
  constexpr unsigned kGoogle = 0x1ae0;
  constexpr std::array<unsigned, 7> kChips = {0x27, 0x56, 0x5e, 0x62, 0x63, 0x6f, 0x76};
  std::error_code ignored;
  return std::ranges::any_of(std::filesystem::directory_iterator(pci_devices, ignored),
                             [&](const Path& device) {
                               return pci_id(device / "vendor") == kGoogle &&
                                      std::ranges::count(kChips, pci_id(device / "device")) > 0;
                             });
}

std::vector<size_t> ring_order(std::string_view kind, size_t devices) {
  std::vector<size_t> order(devices);
  std::iota(order.begin(), order.end(), 0);
  if (!kind.starts_with("TPU")) return order;
  if (devices == 4) return {0, 1, 3, 2};
  if (devices != 8) return order;
  // Either eight chips in four rows of two, or a square of four with two devices each.
  if (kind.ends_with("lite")) return {0, 1, 3, 5, 7, 6, 4, 2};
  return {0, 1, 2, 3, 6, 7, 4, 5};
}

}  // namespace shoal::xla
