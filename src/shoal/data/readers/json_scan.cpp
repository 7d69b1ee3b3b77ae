#include "shoal/data/readers/json_scan.h"

#include <algorithm>
#include <array>

#include "shoal/base/json.h"
#include "shoal/base/text_file.h"
#include "shoal/data/readers/record_reader.h"

namespace shoal {
namespace {

using ScanStatus = JsonExtent::Status;

// The offset of the quote that closes the string opened at `at`, or of a line end before it, or the size.
size_t json_string_end(std::string_view text, size_t at) {
  const char* const data = text.data();
  const size_t size = text.size();
  bool escaped = false;
  while (++at < size) {
    const char c = data[at];
    if (c == '\n' || c == '\r' || (c == '"' && !escaped)) return at;
    escaped = c == '\\' && !escaped;
  }
  return size;
}

JsonExtent scan_json_scalar(std::string_view text) {
  if (text.starts_with('"')) {
    const size_t end = json_string_end(text, 0);
    if (end == text.size()) return {ScanStatus::unfinished, end};
    return text[end] == '"' ? JsonExtent{ScanStatus::complete, end + 1}
                            : JsonExtent{ScanStatus::line_ended, end};
  }
  const size_t end = text.find_first_of(",]}\r\n", 1);
  return end == std::string_view::npos ? JsonExtent{ScanStatus::unfinished, text.size()}
                                       : JsonExtent{ScanStatus::complete, end};
}

}  // namespace

JsonExtent scan_json_value(std::string_view text, bool one_line) {
  if (!text.starts_with('{') && !text.starts_with('[')) return scan_json_scalar(text);
  // Keys are counted because an ordered object takes quadratic time to build.
  std::array<uint32_t, kMaxJsonDepth> keys{};
  size_t depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    switch (text[at]) {
      case '"':
        at = json_string_end(text, at);
        if (at < text.size() && text[at] != '"') return {ScanStatus::line_ended, at};
        break;
      case '{':
      case '[':
        if (depth == keys.size()) return {ScanStatus::too_deep, at};
        keys[depth++] = 0;
        break;
      case '}':
      case ']':
        if (--depth == 0) return {ScanStatus::complete, at + 1};
        break;
      case ':':
        if (++keys[depth - 1] > kMaxColumns) return {ScanStatus::too_wide, at};
        break;
      case '\r':
      case '\n':
        if (one_line) return {ScanStatus::line_ended, at};
        break;
      default:
        break;
    }
  }
  return {ScanStatus::unfinished, text.size()};
}

size_t json_space_length(std::string_view text) {
  for (size_t at = 0;; at += kUtf8ByteOrderMark.size()) {
    at = std::min(text.find_first_not_of(" \t\r\n\f\x1a\x1e", at), text.size());
    if (!text.substr(at).starts_with(kUtf8ByteOrderMark)) return at;
  }
}

std::vector<JsonMember> scan_json_members(std::string_view text) {
  std::vector<JsonMember> members;
  size_t at = 0;
  const auto take = [&](char expected) {
    at += json_space_length(text.substr(at));
    if (!text.substr(at).starts_with(expected)) return false;
    ++at;
    return true;
  };
  for (bool more = take('{'); more && take('"'); more = take(',')) {
    const size_t key_end = json_string_end(text, at - 1);
    const std::string_view key = text.substr(at, key_end - at);
    at = key_end;
    if (!take('"') || !take(':')) break;
    const size_t value = at + json_space_length(text.substr(at));
    members.push_back({key, value, take('[') && take('{')});
    const JsonExtent extent = scan_json_value(text.substr(value), false);
    if (extent.status != ScanStatus::complete) break;
    members.back().value_size = extent.size;
    at = value + extent.size;
  }
  return members;
}

std::string without_non_finite_numbers(std::string_view text) {
  constexpr std::array<std::string_view, 3> kWords = {"NaN", "Infinity", "-Infinity"};
  std::string result;
  while (!text.empty()) {
    const auto* word = std::ranges::find_if(kWords, [&](std::string_view w) { return text.starts_with(w); });
    const size_t length = text[0] == '"' ? std::min(json_string_end(text, 0) + 1, text.size()) : 1;
    result += word != kWords.end() ? "null" : text.substr(0, length);
    text.remove_prefix(word != kWords.end() ? word->size() : length);
  }
  return result;
}

}  // namespace shoal
