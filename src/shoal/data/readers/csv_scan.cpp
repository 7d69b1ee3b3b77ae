#include "shoal/data/readers/csv_scan.h"

#include <algorithm>
#include <optional>
#include <tuple>

#include "shoal/data/readers/names.h"
#include "shoal/data/readers/text_input.h"

namespace shoal {
namespace {

using CsvStatus = CsvRow::Status;

constexpr std::string_view kCsvSeparators = ",;\t|";
constexpr size_t kHeaderSearchRows = 50;

size_t plain_cell_end(std::string_view text, size_t at, char separator) {
  const char* const data = text.data();
  const size_t size = text.size();
  while (at < size && data[at] != separator && data[at] != '\n' && data[at] != '\r') ++at;
  return at;
}

// The offset after the partner of the quote at `at`, or npos.
size_t quoted_cell_end(std::string_view text, size_t at) {
  while (true) {
    const size_t quote = text.find('"', at + 1);
    if (quote == std::string_view::npos) return quote;
    at = quote + 1;
    if (at == text.size() || text[at] != '"') return at;
  }
}

// Reads the cell at row.size, and moves that to the cell's end.
void scan_csv_cell(std::string_view text, char separator, CsvRow& row) {
  const size_t start = row.size;
  CsvCell& cell = row.cells.emplace_back();
  const size_t opening = text.find_first_not_of(' ', start);
  if (opening != std::string_view::npos && text[opening] == '"') {
    const size_t closed = quoted_cell_end(text, opening);
    if (closed == std::string_view::npos) {
      row.status = CsvStatus::unclosed_quote;
      row.size = text.size();
      return;
    }
    cell = {text.substr(opening + 1, closed - opening - 2), true};
    row.size = plain_cell_end(text, closed, separator);
    const std::string_view after = text.substr(closed, row.size - closed);
    if (after.find_first_not_of(separator == kNoSeparator ? " ,;\t" : " ") == std::string_view::npos) return;
    // Tab-separated and one-column files are often written with no quoting, so a cell may open with a
    // quotation.
    const bool quoting_is_optional = separator == '\t' || separator == kNoSeparator;
    if (!quoting_is_optional || plain_cell_end(text, start, separator) != row.size) {
      row.status = CsvStatus::stray_quote;
      return;
    }
  }
  row.size = plain_cell_end(text, start, separator);
  cell = {text.substr(start, row.size - start)};
}

struct HeaderCandidate {
  CsvLayout layout;
  size_t cells = 0;
  size_t rows_as_wide = 0;
};

std::vector<HeaderCandidate> first_csv_rows(std::string_view head, size_t at, const ColumnMap& columns,
                                            char separator) {
  std::vector<HeaderCandidate> rows;
  while (at < head.size() && rows.size() < kHeaderSearchRows) {
    CsvRow row = scan_csv_row(head.substr(at), separator, true);
    if (row.status != CsvStatus::complete)
      row = {.size = first_line_length(head.substr(at)), .cells = {{"?"}}};
    if (row.filled_cells() > 0) {
      const size_t wanted =
          std::ranges::count_if(row.cells, [&](const auto& cell) { return columns.marks_a_row(cell.raw); });
      rows.push_back({{separator, at, rows.size(), wanted, row.filled_cells()}, row.cells.size()});
    }
    at += row.size + 1;
  }
  for (HeaderCandidate& row : rows)
    row.rows_as_wide = std::ranges::count(rows, row.cells, &HeaderCandidate::cells);
  return rows;
}

// Orders rows that name no wanted column by how much they look like the top of a table.
auto table_likeness(const HeaderCandidate& row) {
  return std::tuple(row.layout.named_columns > 1, row.rows_as_wide);
}

// A later row must name more and be wider, or data that happens to hold column names would win.
bool replaces_header(const HeaderCandidate& later, const HeaderCandidate& header) {
  if (header.layout.wanted_columns == 0) {
    return later.layout.wanted_columns > 0 || table_likeness(later) > table_likeness(header);
  }
  // Under the wrong separator every row has one cell, which says nothing for that reading.
  const bool unsplit = header.cells == 1 && header.layout.separator != later.layout.separator;
  return later.layout.wanted_columns > header.layout.wanted_columns &&
         later.layout.named_columns > header.layout.named_columns &&
         (unsplit || header.rows_as_wide <= later.rows_as_wide);
}

bool is_better_reading(const HeaderCandidate& other, const HeaderCandidate& best) {
  const auto merit = [](const HeaderCandidate& row) {
    return std::tuple(row.layout.wanted_columns, row.cells > 1, row.rows_as_wide);
  };
  const bool both_are_headers = other.layout.wanted_columns > 0 && best.layout.wanted_columns > 0;
  if (!both_are_headers || other.layout.header_offset == best.layout.header_offset)
    return merit(other) > merit(best);
  return other.layout.header_offset > best.layout.header_offset ? replaces_header(other, best)
                                                                : !replaces_header(best, other);
}

// Excel's first line "sep=;", which it quotes when it saves such a file again.
std::optional<char> declared_separator(std::string_view line) {
  if (line.starts_with('"')) line.remove_prefix(1);
  if (line.size() < 5 || fold_name(line.substr(0, 4)) != "sep=" || line[4] == '"') return std::nullopt;
  return line[4];
}

}  // namespace

std::string unescaped_cell(std::string text, bool quoted) {
  size_t kept = quoted ? text.find('"') : std::string::npos;
  if (kept == std::string::npos) return text;
  for (size_t at = kept; at < text.size(); at += text[at] == '"' ? 2 : 1) text[kept++] = text[at];
  text.resize(kept);
  return text;
}

size_t CsvRow::filled_cells() const {
  return std::ranges::count_if(cells, [](const CsvCell& cell) { return !strip_blanks(cell.raw).empty(); });
}

CsvRow scan_csv_row(std::string_view text, char separator, bool at_end, bool spaced) {
  CsvRow row;
  while (true) {
    scan_csv_cell(text, separator, row);
    if (row.size == text.size() && !at_end) row.status = CsvStatus::unfinished;
    if (row.cells.size() > kMaxColumns) row.status = CsvStatus::too_wide;
    if (row.status != CsvStatus::complete || row.size == text.size()) return row;
    if (text[row.size] == '\n' || text[row.size] == '\r') return row;
    const bool space_follows = text.substr(++row.size).starts_with(' ');
    row.spaced = row.spaced && space_follows;
    row.size += spaced && space_follows ? 1 : 0;
  }
}

CsvLayout find_csv_layout(std::string_view head, const ColumnMap& columns, char usual_separator) {
  const std::string_view first_line = head.substr(0, first_line_length(head));
  const std::optional<char> declared = declared_separator(first_line);
  const std::string separators =
      declared ? std::string(1, *declared) : usual_separator + std::string(kCsvSeparators);
  const size_t start = declared ? first_line.size() : 0;

  std::optional<HeaderCandidate> best;
  for (const char separator : separators) {
    std::optional<HeaderCandidate> header;
    for (const HeaderCandidate& row : first_csv_rows(head, start, columns, separator)) {
      if (!header || replaces_header(row, *header)) header = row;
    }
    if (header && (!best || is_better_reading(*header, *best))) best = header;
  }
  if (!best) return {.separator = separators[0], .header_offset = head.size()};
  if (best->cells == 1) best->layout.separator = kNoSeparator;
  return best->layout;
}

}  // namespace shoal
