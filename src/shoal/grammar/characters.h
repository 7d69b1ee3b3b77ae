// Sets of Unicode code points.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace shoal::grammar {

constexpr int32_t kLastCode = 0x10FFFF;

class CharacterSet {
 public:
  using Range = std::pair<int32_t, int32_t>;  // both ends are included

  CharacterSet() = default;
  CharacterSet(std::initializer_list<Range> ranges) : CharacterSet(std::vector(ranges)) {}
  explicit CharacterSet(std::vector<Range> ranges);
  static CharacterSet of(std::string_view ascii);
  static CharacterSet all() { return {{0, kLastCode}}; }

  // In order, and apart.
  std::span<const Range> ranges() const { return ranges_; }
  bool is_empty() const { return ranges_.empty(); }
  bool contains(int32_t code) const;

  CharacterSet operator|(const CharacterSet& other) const;
  CharacterSet operator~() const;
  CharacterSet operator-(const CharacterSet& other) const { return ~(~*this | other); }
  auto operator<=>(const CharacterSet&) const = default;

 private:
  std::vector<Range> ranges_;
};

}  // namespace shoal::grammar
