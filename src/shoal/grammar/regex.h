// Parses the regular expressions of JSON Schema: ECMA-262's, over code points.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "shoal/grammar/characters.h"

namespace shoal::grammar {

// Validators disagree on such classes as \w and \s. These are the characters that match under all of
// ECMA-262, Python and Rust, and at least those that match under one.
struct CharacterClass {
  CharacterSet sure;
  CharacterSet possible;
};

// What comes before the first character of a text.
constexpr int32_t kTextStart = kLastCode + 1;

struct Regex {
  enum class Kind : uint8_t {
    kCharacter,
    kSequence,
    kChoice,
    kRepeat,
    kAhead,
    kNotAhead,
    kBehind,  // the last character was one of `characters`, which may have kTextStart
    kEnd,
  };

  Kind kind;
  std::vector<Regex> parts;
  CharacterClass characters;
  uint32_t fewest = 0;
  uint32_t most = 0;  // UINT32_MAX for no limit
};

// Throws InputError for bad syntax, for what is not regular, and for what the dialects read differently.
Regex parse_regex(std::string_view source);

}  // namespace shoal::grammar
