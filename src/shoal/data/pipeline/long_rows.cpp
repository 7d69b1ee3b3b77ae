#include "shoal/data/pipeline/long_rows.h"

#include <algorithm>
#include <string>

#include "shoal/base/json.h"

namespace shoal {
namespace {

constexpr size_t kPartBytes = 128 << 10;

size_t start_of_character(std::string_view text, size_t at) {
  while ((text[at] & 0xc0) == 0x80) --at;
  return at;
}

Json abridged_value(const Json& value, size_t kept) {
  if (value.is_string()) {
    const std::string_view text = value.get_ref<const std::string&>();
    constexpr size_t kEndBytes = 16 << 10;
    if (text.size() <= kept + kEndBytes) return value;
    return std::string(text.substr(0, start_of_character(text, kept)))
        .append(text.substr(start_of_character(text, text.size() - kEndBytes)));
  }
  if (!value.is_structured()) return value;
  Json copy(value.type());
  for (const auto& [key, item] : value.items())
    (value.is_array() ? copy.emplace_back() : copy[key]) = abridged_value(item, kept);
  return copy;
}

}  // namespace

std::string_view first_part(std::string_view text, const Tokenizer& tokenizer) {
  if (text.size() <= 2 * kPartBytes) return text;
  const std::string_view head = text.substr(0, start_of_character(text, kPartBytes));
  for (const size_t cut : {tokenizer.last_cut(head), head.rfind('\n') + 1, head.rfind(' ')}) {
    if (cut > kPartBytes / 2 && cut < head.size()) return head.substr(0, cut);
  }
  return head;
}

std::shared_ptr<Json> abridged_row(const Json& columns, int64_t tokens) {
  // No real text has this many bytes to a token for long.
  constexpr size_t kBytesPerToken = 64;
  return std::make_shared<Json>(
      abridged_value(columns, std::max<size_t>(kPartBytes, tokens * kBytesPerToken)));
}

}  // namespace shoal
