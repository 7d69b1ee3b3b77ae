// Which addresses are free, and which of them a tensor gets. The arena lays them over real memory, and the
// shape backend over none.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>

namespace shoal::cpu {

// Pages cost nothing until they are touched, and large regions leave less stranded at their ends.
constexpr size_t kRegionBytes = size_t{1} << 30;

// Whole cache lines and a spare one, which keeps equal tensors off the same cache sets and shows ASan an
// overrun.
constexpr size_t footprint(size_t bytes) { return (bytes + 63) / 64 * 64 + 64; }

class Gaps {
 public:
  // The start of the smallest gap that is large enough, if there is one.
  std::optional<uintptr_t> take(size_t bytes);
  // Merges it with its neighbours.
  void give(uintptr_t address, size_t bytes);

 private:
  using ByAddress = std::map<uintptr_t, size_t>;

  void add(uintptr_t address, size_t bytes);
  void remove(ByAddress::iterator gap);

  ByAddress by_address_;
  std::set<std::pair<size_t, uintptr_t>> by_size_;
};

}  // namespace shoal::cpu
