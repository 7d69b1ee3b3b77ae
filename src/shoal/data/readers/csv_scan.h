// The syntax of separated values, and finding a file's separator and header.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "shoal/data/readers/columns.h"

namespace shoal {

// The separator of a file with one column, whose lines may hold unquoted commas.
constexpr char kNoSeparator = '\n';

// A part of the text that was scanned.
struct CsvCell {
  std::string_view raw;  // without the quotes around it
  bool quoted = false;

  bool operator==(const CsvCell&) const = default;
};

// With one quote for each doubled one, if the cell was quoted.
std::string unescaped_cell(std::string text, bool quoted);

struct CsvRow {
  enum class Status : uint8_t { complete, unfinished, unclosed_quote, stray_quote, too_wide };

  Status status = Status::complete;
  size_t size = 0;  // of a complete row, without its line end
  std::vector<CsvCell> cells;
  bool spaced = true;  // a space follows every separator

  size_t filled_cells() const;
};

// The row that starts the text. It is `unfinished` if more text could change it, which `at_end` rules out.
// With `spaced`, one space after a separator belongs to the separator.
CsvRow scan_csv_row(std::string_view text, char separator, bool at_end, bool spaced = false);

struct CsvLayout {
  char separator = ',';
  size_t header_offset = 0;
  size_t title_rows = 0;  // rows above the header that are not blank
  size_t wanted_columns = 0;
  size_t named_columns = 0;
};

// The header is the row near the top that names the most columns that mark a row; without one, the first row
// of the commonest width.
CsvLayout find_csv_layout(std::string_view head, const ColumnMap& columns, char usual_separator);

}  // namespace shoal
