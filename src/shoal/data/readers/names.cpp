#include "shoal/data/readers/names.h"

#include <array>

#include "shoal/base/strings.h"

namespace shoal {

std::string fold_name(std::string_view name) { return ascii_lower(strip_blanks(name)); }

std::string_view strip_blanks(std::string_view text) {
  constexpr std::array<std::string_view, 8> kBlanks = {" ",    "\t",     "\r",     "\n",
                                                       "\x1a", "\u00a0", "\u200b", "\ufeff"};
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view blank : kBlanks) {
      if (text.starts_with(blank)) text.remove_prefix(blank.size());
      if (text.ends_with(blank)) text.remove_suffix(blank.size());
    }
  }
  return text;
}

}  // namespace shoal
