// Text made fit for a terminal.
#pragma once

#include <string>
#include <string_view>

namespace shoal {

// Spells out whatever a terminal would obey instead of showing: control characters but newline and tab,
// bidirectional overrides, and bytes that are not UTF-8. JSON text keeps its meaning.
std::string printable(std::string_view text);

// These two take printable text of one line.
int display_width(std::string_view text);
std::string_view cut_to_width(std::string_view text, int columns);

// Breaks at spaces. Lines after the first start with `indent` spaces, which the first is taken to have.
std::string wrapped(std::string_view text, int indent, int columns);

// As one word of a shell command.
std::string shell_word(std::string_view text);

}  // namespace shoal
