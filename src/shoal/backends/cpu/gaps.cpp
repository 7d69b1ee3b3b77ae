#include "shoal/backends/cpu/gaps.h"

namespace shoal::cpu {

std::optional<uintptr_t> Gaps::take(size_t bytes) {
  const auto found = by_size_.lower_bound({bytes, 0});
  if (found == by_size_.end()) return std::nullopt;
  const auto [size, address] = *found;
  remove(by_address_.find(address));
  if (size > bytes) add(address + bytes, size - bytes);
  return address;
}

void Gaps::give(uintptr_t address, size_t bytes) {
  if (const auto after = by_address_.find(address + bytes); after != by_address_.end()) {
    bytes += after->second;
    remove(after);
  }
  if (auto before = by_address_.lower_bound(address); before != by_address_.begin()) {
    --before;
    if (before->first + before->second == address) {
      address = before->first;
      bytes += before->second;
      remove(before);
    }
  }
  add(address, bytes);
}

void Gaps::add(uintptr_t address, size_t bytes) {
  by_address_.emplace(address, bytes);
  by_size_.emplace(bytes, address);
}

void Gaps::remove(ByAddress::iterator gap) {
  by_size_.erase({gap->second, gap->first});
  by_address_.erase(gap);
}

}  // namespace shoal::cpu
