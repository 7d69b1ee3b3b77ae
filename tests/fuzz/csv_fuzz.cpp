// Finds the header of any text and scans every row, checking that a row never depends on how much text
// follows.
#include <cstdlib>

#include "shoal/data/readers/csv_scan.h"
#include "shoal/data/readers/text_input.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using shoal::CsvRow;
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  const shoal::CsvLayout layout = shoal::find_csv_layout(text, shoal::ColumnMap({}), ',');
  for (size_t at = layout.header_offset; at < size;) {
    const std::string_view rest = text.substr(at);
    const CsvRow row = shoal::scan_csv_row(rest, layout.separator, true);
    const CsvRow early = shoal::scan_csv_row(rest.substr(0, rest.size() / 2), layout.separator, false);
    if (row.status == CsvRow::Status::unfinished || row.size > rest.size()) std::abort();
    if (early.status == CsvRow::Status::complete && early.cells != row.cells) std::abort();
    at += 1 + (row.status == CsvRow::Status::complete ? row.size : shoal::first_line_length(rest));
  }
  return 0;
}
