#include "shoal/cli/printable.h"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <cctype>

#include "shoal/text/bpe/unicode.h"

namespace shoal {
namespace {

using bpe::Character;

// A byte that is not UTF-8 stands alone, with a negative code.
Character first_character(std::string_view text) {
  const Character first = bpe::first_character(text);
  return first.valid() ? first : Character();
}

bool reorders_text(int32_t code) {
  return (code >= 0x202a && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

}  // namespace

std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const auto [code, size] = first_character(text);
    if (code == '\r') {
      shown += "\\r";
    } else if (code < ' ' && code != '\n' && code != '\t') {
      shown += fmt::format("\\x{:02x}", static_cast<uint8_t>(text.front()));
    } else if ((code >= 0x7f && code < 0xa0) || reorders_text(code)) {
      shown += fmt::format("\\u{:04x}", code);
    } else {
      shown += text.substr(0, size);
    }
    text.remove_prefix(size);
  }
  return shown;
}

int display_width(std::string_view text) {
  int width = 0;
  while (!text.empty()) {
    const Character character = first_character(text);
    width += utf8proc_charwidth(character.code);
    text.remove_prefix(character.size);
  }
  return width;
}

std::string_view cut_to_width(std::string_view text, int columns) {
  size_t end = 0;
  while (end < text.size()) {
    const Character character = first_character(text.substr(end));
    columns -= utf8proc_charwidth(character.code);
    if (columns < 0) break;
    end += character.size;
  }
  return text.substr(0, end);
}

std::string wrapped(std::string_view text, int indent, int columns) {
  const auto room = static_cast<size_t>(std::max(columns - indent, 20));
  std::string lines;
  while (text.size() > room) {
    const size_t space = text.rfind(' ', room);
    if (space == std::string_view::npos) break;
    lines += fmt::format("{}\n{:{}}", text.substr(0, space), "", indent);
    text.remove_prefix(space + 1);
  }
  return lines.append(text);
}

std::string shell_word(std::string_view text) {
  const auto is_plain = [](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
           std::string_view("_-./@=,:+").find(letter) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return std::string(text);
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? "'\\''" : std::string(1, letter);
  return word + "'";
}

}  // namespace shoal
