// Texts in columns.
#pragma once

#include <string>
#include <vector>

namespace shoal {

using TableRow = std::vector<std::string>;

// Whole lines, made printable. The columns from `first_number` on are aligned to the right.
std::string table_text(std::vector<TableRow> rows, size_t first_number = SIZE_MAX);

}  // namespace shoal
