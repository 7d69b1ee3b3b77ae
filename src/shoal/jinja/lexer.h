// Template source to lexemes, with trim_blocks and lstrip_blocks on as in transformers.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace shoal::jinja {

struct Lexeme {
  enum class Kind : uint8_t { data, open_print, open_tag, close, name, string, integer, real, symbol, end };

  Kind kind = Kind::end;
  std::string text;  // of a string, with its escapes resolved
  int line = 0;
};

// The last lexeme is `end`. Throws InputError, starting with "line N: ".
std::vector<Lexeme> lex(std::string_view source);

bool is_identifier(std::string_view text);

}  // namespace shoal::jinja
