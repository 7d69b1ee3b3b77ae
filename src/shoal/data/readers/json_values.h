// Parsing a row's JSON so that nothing in it changes or is lost on the way.
#pragma once

#include <string>
#include <string_view>

#include "shoal/data/readers/columns.h"

namespace shoal {

// As parse_json, but throws BadRow, and reads Python's NaN and Infinity as null. In the wanted columns:
// - A number that stands for text, and would not be written again as it was typed (2.50, 1e3), becomes a
// string
//   of what was typed. Text is a column's value, an item of its lists unless they hold ids, masks or weights,
//   and the `content`, `value` or `text` of a message or of its parts.
// - A key that appears twice is refused, and so is a whole number of over 64 bits inside a call or its
// result. Without `columns`, all are wanted.
Json parse_row_json(std::string_view text, const std::string& place, const ColumnMap* columns = nullptr);

// The same for the value of one wanted column.
Json parse_cell_json(std::string_view text, const std::string& column, const std::string& place);

}  // namespace shoal
