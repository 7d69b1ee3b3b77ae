#include "shoal/base/path_pattern.h"

#include <charconv>
#include <cstdint>
#include <optional>

namespace shoal {
namespace {

// Takes a number off the front of the text.
std::optional<uint64_t> take_leading_number(std::string_view& text) {
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc()) return std::nullopt;
  text.remove_prefix(end - text.data());
  return number;
}

bool matches_whole(std::string_view pattern, std::string_view path) {
  while (!pattern.empty() && pattern[0] != '*') {
    const std::optional<uint64_t> least = take_leading_number(pattern);
    if (least) {
      std::optional<uint64_t> most = least;
      if (pattern.starts_with('-')) most = take_leading_number(pattern = pattern.substr(1));
      const std::optional<uint64_t> number = take_leading_number(path);
      if (!number || number < least || number > most) return false;
    } else {
      if (!path.starts_with(pattern[0])) return false;
      pattern.remove_prefix(1);
      path.remove_prefix(1);
    }
  }
  if (pattern.empty()) return path.empty();
  pattern.remove_prefix(std::min(pattern.find_first_not_of('*'), pattern.size()));
  for (size_t skipped = 0; skipped <= path.size(); ++skipped) {
    if (matches_whole(pattern, path.substr(skipped))) return true;
  }
  return false;
}

}  // namespace

bool matches_path(std::string_view pattern, std::string_view path) {
  while (!matches_whole(pattern, path)) {
    const size_t dot = path.find('.');
    if (dot == std::string_view::npos) return false;
    path.remove_prefix(dot + 1);
  }
  return true;
}

}  // namespace shoal
