// Python's string operations, shared by methods and filters. Bytes keep their origin.
#pragma once

#include "shoal/jinja/value.h"

namespace shoal::jinja {

enum class Ends : uint8_t { left, right, both };

// Strips white space if `characters` is none or undefined.
Text strip(const Text& text, const Value& characters, Ends ends);

// Splits at runs of white space if `separator` is none or undefined. A negative limit is none.
Items split(const Text& text, const Value& separator, int64_t limit, Budget& budget);
Items split_from_right(const Text& text, const Value& separator, int64_t limit, Budget& budget);
Items split_lines(const Text& text, Budget& budget);

Text join(const Items& items, const Text& separator);
Text replace(const Text& text, const Value& old, const Text& with, int64_t limit, Budget& budget);

enum class Case : uint8_t {
  lower,
  upper,
  capitalized,
  title,        // str.title(): a word starts after anything but a letter
  title_words,  // the filter: a word starts after white space, a hyphen or an opening bracket
};
Text change_case(const Text& text, Case wanted);

// "%s" % values and "{}".format(values), without widths or precisions.
Text format_with_percent(const Text& format, const Items& values);
Text format_with_braces(const Text& format, const Items& values, const Entries& named);

}  // namespace shoal::jinja
