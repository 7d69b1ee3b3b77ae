#include "shoal/jinja/text.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <set>

#include "shoal/jinja/limits.h"

namespace shoal::jinja {
namespace {

utf8proc_ssize_t decode_first(std::string_view text, int32_t& code) {
  return utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                          static_cast<utf8proc_ssize_t>(text.size()), &code);
}

template <class Predicate>
Span kept_without(std::string_view text, const Predicate& is_stripped) {
  Span kept{.begin = text.size(), .end = 0};
  for (size_t at = 0; at < text.size();) {
    const std::string_view character = character_at(text, at);
    if (!is_stripped(character)) kept = {.begin = std::min(kept.begin, at), .end = at + character.size()};
    at += character.size();
  }
  return kept;
}

}  // namespace

Text Text::from_outside(std::string_view bytes, int source) {
  Text text(bytes);
  text.mark({0, bytes.size(), source});
  return text;
}

void Text::mark(Foreign span) {
  if (span.begin == span.end) return;
  if (!foreign_.empty() && foreign_.back().end == span.begin && foreign_.back().source == span.source) {
    foreign_.back().end = span.end;
  } else {
    foreign_.push_back(span);
  }
}

void Text::append(std::string_view bytes, bool is_foreign) {
  if (size() + bytes.size() > kMaxTextBytes) fail_input("a text is longer than {} MiB", kMaxTextBytes >> 20);
  if (is_foreign) mark({.begin = size(), .end = size() + bytes.size()});
  bytes_ += bytes;
}

void Text::append(const Text& other) {
  const size_t offset = size();
  append(other.view());
  for (const Foreign& span : other.foreign_) mark({offset + span.begin, offset + span.end, span.source});
}

Text Text::slice(size_t begin, size_t end) const {
  end = std::min(end, size());
  if (begin >= end) return {};
  Text part(view().substr(begin, end - begin));
  auto span = std::ranges::upper_bound(foreign_, begin, {}, &Foreign::end);
  for (; span != foreign_.end() && span->begin < end; ++span) {
    part.mark({std::max(span->begin, begin) - begin, std::min(span->end, end) - begin, span->source});
  }
  return part;
}

Text Text::map_characters(const std::function<std::string(std::string_view)>& rewrite) const {
  Text result;
  auto span = foreign_.begin();
  for (size_t at = 0; at < size();) {
    const std::string_view character = character_at(bytes_, at);
    while (span != foreign_.end() && span->end <= at) ++span;
    at += character.size();
    const size_t begin = result.size();
    result.append(rewrite(character));
    if (span != foreign_.end() && span->begin < at) result.mark({begin, result.size(), span->source});
  }
  return result;
}

std::string_view character_at(std::string_view text, size_t at) {
  if (static_cast<unsigned char>(text[at]) < 0x80) return {text.data() + at, 1};
  int32_t code = 0;
  return text.substr(at, std::max<utf8proc_ssize_t>(1, decode_first(text.substr(at), code)));
}

size_t count_characters(std::string_view text) {
  size_t count = 0;
  for (size_t at = 0; at < text.size(); at += character_at(text, at).size()) ++count;
  return count;
}

int32_t code_point(std::string_view character) {
  int32_t code = 0;
  return decode_first(character, code) > 0 ? code : 0xfffd;
}

std::string to_utf8(int32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const utf8proc_ssize_t length = utf8proc_encode_char(code, bytes.data());
  return {bytes.begin(), bytes.begin() + length};
}

bool is_space(std::string_view character) {
  const int32_t code = code_point(character);
  if (code < 0xa0) return (code >= 0x09 && code <= 0x0d) || (code >= 0x1c && code <= 0x20) || code == 0x85;
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

Span kept_by_strip(std::string_view text) { return kept_without(text, is_space); }

Span kept_by_strip(std::string_view text, std::string_view characters) {
  std::set<std::string_view> stripped;
  for (size_t at = 0; at < characters.size(); at += character_at(characters, at).size()) {
    stripped.insert(character_at(characters, at));
  }
  return kept_without(text, [&](std::string_view character) { return stripped.contains(character); });
}

size_t find_text(std::string_view text, std::string_view part, size_t from) {
  if (from + part.size() > text.size()) return std::string_view::npos;
  if (part.empty()) return from;
  const void* found = memmem(text.data() + from, text.size() - from, part.data(), part.size());
  return found != nullptr ? static_cast<const char*>(found) - text.data() : std::string_view::npos;
}

}  // namespace shoal::jinja
