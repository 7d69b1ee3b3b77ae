#include "shoal/grammar/characters.h"

#include <algorithm>

namespace shoal::grammar {

CharacterSet::CharacterSet(std::vector<Range> ranges) {
  std::ranges::sort(ranges);
  for (const auto& [first, last] : ranges) {
    if (!ranges_.empty() && first <= ranges_.back().second + 1) {
      ranges_.back().second = std::max(ranges_.back().second, last);
    } else {
      ranges_.emplace_back(first, last);
    }
  }
}

CharacterSet CharacterSet::of(std::string_view ascii) {
  std::vector<Range> ranges;
  for (const char letter : ascii) ranges.emplace_back(letter, letter);
  return CharacterSet(std::move(ranges));
}

bool CharacterSet::contains(int32_t code) const {
  const auto found = std::ranges::lower_bound(ranges_, code, {}, &Range::second);
  return found != ranges_.end() && found->first <= code;
}

CharacterSet CharacterSet::operator|(const CharacterSet& other) const {
  std::vector<Range> both = ranges_;
  both.insert(both.end(), other.ranges_.begin(), other.ranges_.end());
  return CharacterSet(std::move(both));
}

CharacterSet CharacterSet::operator~() const {
  CharacterSet others;
  int32_t next = 0;
  for (const auto& [first, last] : ranges_) {
    if (first > next) others.ranges_.emplace_back(next, first - 1);
    next = last + 1;
  }
  if (next <= kLastCode) others.ranges_.emplace_back(next, kLastCode);
  return others;
}

}  // namespace shoal::grammar
