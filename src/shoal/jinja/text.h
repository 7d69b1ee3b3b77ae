// Strings that remember which of their bytes came from outside the template.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace shoal::jinja {

struct Span {
  size_t begin = 0;
  size_t end = 0;

  bool operator==(const Span&) const = default;
};

// Bytes from outside the template. The caller numbers their sources, to learn which of them are written.
struct Foreign {
  size_t begin = 0;
  size_t end = 0;
  int source = 0;
};

// Growing past kMaxTextBytes throws InputError.
class Text {
 public:
  Text() = default;
  explicit Text(std::string_view own) { append(own); }
  static Text from_outside(std::string_view bytes, int source = 0);

  std::string_view view() const { return bytes_; }
  size_t size() const { return bytes_.size(); }
  // In order and not empty. Two that touch have different sources.
  const std::vector<Foreign>& foreign() const { return foreign_; }

  void append(std::string_view bytes, bool is_foreign = false);
  void append(const Text& other);
  Text slice(size_t begin, size_t end = std::string::npos) const;

  // Replaces each character, in order, with what `rewrite` makes of it. The result keeps its origin.
  Text map_characters(const std::function<std::string(std::string_view)>& rewrite) const;

 private:
  void mark(Foreign span);

  std::string bytes_;
  std::vector<Foreign> foreign_;
};

// The UTF-8 character that starts at `at`, which is before the end. A stray byte counts as one character.
std::string_view character_at(std::string_view text, size_t at);
size_t count_characters(std::string_view text);
// U+FFFD for a stray byte.
int32_t code_point(std::string_view character);
std::string to_utf8(int32_t code);

// As Python's str.isspace().
bool is_space(std::string_view character);

// What is left of `text` without the white space, or the given characters, at its ends. If nothing is left,
// begin is the text's size and end is 0.
Span kept_by_strip(std::string_view text);
Span kept_by_strip(std::string_view text, std::string_view characters);

// As string_view::find, but never slower than linear.
size_t find_text(std::string_view text, std::string_view part, size_t from = 0);

}  // namespace shoal::jinja
