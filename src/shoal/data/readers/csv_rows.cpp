#include <algorithm>

#include "shoal/base/json.h"
#include "shoal/data/readers/csv_scan.h"
#include "shoal/data/readers/json_scan.h"
#include "shoal/data/readers/json_values.h"
#include "shoal/data/readers/names.h"
#include "shoal/data/readers/row_source.h"

namespace shoal {
namespace {

std::string csv_row_fault(CsvRow::Status status) {
  switch (status) {
    case CsvRow::Status::unclosed_quote:
      return "a quote is opened and never closed; the file may be cut short";
    case CsvRow::Status::stray_quote:
      return R"(text follows a closing quote; inside a quoted cell, write a quote as "")";
    case CsvRow::Status::too_wide:
      return fmt::format("the row has more than {} columns", kMaxColumns);
    default:
      return row_too_long() + "; a quote may be unclosed";
  }
}

// A cell that is no list stays text: `labels` may be a class name.
Json list_in_cell(std::string cell, const std::string& column, const std::string& row_place) {
  const std::string_view text = strip_blanks(cell);
  if (text.empty()) return nullptr;
  if (!text.starts_with('[')) return cell;
  const std::string place = fmt::format("{}: column '{}'", row_place, column);
  if (scan_json_value(text, false).status == JsonExtent::Status::too_wide) {
    throw BadRow(fmt::format("{}: an object has more than {} keys", place, kMaxColumns));
  }
  return parse_cell_json(text, column, place);
}

// How many rows directly above the header fill as many cells as it does.
size_t table_rows_above(std::string_view head, const CsvLayout& layout) {
  size_t count = 0;
  for (size_t at = 0; at < layout.header_offset;) {
    const std::string_view rest = head.substr(at, layout.header_offset - at);
    const CsvRow row = scan_csv_row(rest, layout.separator, true);
    count = layout.named_columns > 1 && row.filled_cells() == layout.named_columns ? count + 1 : 0;
    at += row.size + (rest.substr(row.size).starts_with("\r\n") ? 2 : 1);
  }
  return count;
}

class CsvRows final : public TextRowSource {
 public:
  CsvRows(TextInput input, const ColumnMap& columns, char usual_separator) : TextRowSource(std::move(input)) {
    const std::string_view head = input_.peek(TextInput::kHeadBytes);
    const CsvLayout layout = find_csv_layout(head, columns, usual_separator);
    separator_ = layout.separator;
    fenced_ = head.starts_with(kMarkdownFence);
    const size_t rows_above = table_rows_above(head, layout);
    input_.consume(head.substr(0, layout.header_offset));
    // One such row can be a title that holds a comma.
    if (rows_above > 1) {
      fail_input(
          "{}: this looks like the header, but the {} rows above it look like data; put the header first, or "
          "a "
          "blank line after a title. If the header is another row, name its columns with --columns",
          input_.place(input_.line()), rows_above);
    }
    try {
      read_header(columns);
    } catch (const BadRow& error) {
      throw InputError(error.what());
    }
    if (layout.title_rows > 0) {
      input_.reporter().warn(
          fmt::format("{}: the header is here, so the {} above it {} not read", input_.place(row_line_),
                      layout.title_rows == 1 ? "row" : fmt::format("{} rows", layout.title_rows),
                      layout.title_rows == 1 ? "is" : "are"));
    }
  }

  std::optional<Record> next() override {
    Cells cells = take_filled_row();
    for (; repeats_header(cells); cells = take_filled_row()) {
      input_.reporter().warn(input_.place(row_line_) +
                             ": the header is repeated here, and is not read as a row");
    }
    if (cells.empty()) return std::nullopt;

    const std::string place = input_.place(row_line_);
    while (cells.size() > header_.size() && is_blank(cells.back())) cells.pop_back();
    if (cells.size() != header_.size()) {
      throw BadRow(
          fmt::format("{}: the header has {} columns but this row has {}; put quotes around a cell that "
                      "holds {} or a line break",
                      place, header_.size(), cells.size(),
                      separator_ == '\t' ? "a tab" : fmt::format("'{}'", separator_)));
    }
    auto row = std::make_shared<Json>(Json::object());
    row->get_ref<Json::object_t&>().reserve(cells.size());
    for (size_t i = 0; i < cells.size(); ++i) {
      const Column& column = header_[i];
      std::optional<std::string>& cell = cells[i];
      if (column.name.empty() && is_blank(cell)) continue;
      // Under a name, it is reported like any other column that goes unused.
      Json& value = (*row)[column.name.empty() ? fmt::format("(column {})", i + 1) : column.name];
      if (!cell) continue;
      value = column.takes_list ? list_in_cell(std::move(*cell), column.name, place) : Json(std::move(*cell));
    }
    return Record{std::move(row), place};
  }

 private:
  struct Column {
    std::string name;
    bool wanted;
    bool takes_list;
  };
  // Nothing stands for a long cell that is not wanted.
  using Cells = std::vector<std::optional<std::string>>;

  void read_header(const ColumnMap& columns) {
    Json names = Json::object();
    const Cells cells = take_filled_row();
    spaced_ = row_spaced_;
    for (const std::optional<std::string>& cell : cells) {
      const std::string name(strip_blanks(cell.value_or("")));
      if (!name.empty() && !names.emplace(name, nullptr).second && columns.wants(name)) {
        fail_input("{}: two columns are named '{}'; rename one", input_.place(row_line_), name);
      }
      header_.push_back({name, columns.keeps(name), columns.takes_list(name)});
    }
    while (!header_.empty() && header_.back().name.empty()) header_.pop_back();
    // A rename that cannot work fails here once, not in every row.
    if (!header_.empty()) columns.rename(std::move(names), input_.place(row_line_));
  }

  // As where files were joined. With one column it could as well be data.
  bool repeats_header(const Cells& cells) const {
    if (header_.size() < 2 || cells.size() < header_.size()) return false;
    const auto names = [](const std::optional<std::string>& cell, const Column& column) {
      return cell && strip_blanks(*cell).size() == column.name.size() &&
             fold_name(*cell) == fold_name(column.name);
    };
    if (std::equal(cells.begin(), cells.begin() + std::ssize(header_), header_.begin(), names)) return true;
    const auto is_named = [&](const Column& column) {
      return std::ranges::any_of(cells, [&](const auto& cell) { return names(cell, column); });
    };
    if (std::ranges::all_of(header_, is_named)) {
      fail_input("{}: the header is repeated here in another order; save each table as its own file",
                 input_.place(row_line_));
    }
    return false;
  }

  static bool is_blank(const std::optional<std::string>& cell) { return cell && strip_blanks(*cell).empty(); }

  bool is_blank_row(const Cells& cells) const {
    return std::ranges::all_of(cells, is_blank) ||
           (fenced_ && cells.size() == 1 && cells[0] == kMarkdownFence);
  }

  // At the end, a row with no cells.
  Cells take_filled_row() {
    for (std::string_view next = input_.peek(1); !next.empty(); next = input_.peek(1)) {
      if (next == "\n" || next == "\r") {
        input_.consume(next);
      } else if (Cells cells = take_row(); !is_blank_row(cells)) {
        return cells;
      }
    }
    return {};
  }

  Cells take_row() {
    row_line_ = input_.line();
    CsvRow row;
    std::string_view raw;
    input_.scan_row([&](std::string_view window, bool at_end) {
      row = scan_csv_row(window, separator_, at_end, spaced_);
      raw = window.substr(0, row.size);
      return row.status != CsvRow::Status::unfinished;
    });
    if (row.status != CsvRow::Status::complete) {
      input_.skip_rest_of_line();
      throw BadRow(fmt::format("{}: {}", input_.place(row_line_), csv_row_fault(row.status)));
    }
    input_.consume(raw);
    input_.check(raw, row_line_);
    row_spaced_ = row.spaced;
    Cells cells(row.cells.size());
    for (size_t i = 0; i < cells.size(); ++i) {
      const auto& [bytes, quoted] = row.cells[i];
      const bool wanted = i < header_.size() && header_[i].wanted;
      if (wanted || bytes.size() <= TextInput::kLongRowBytes)
        cells[i] = unescaped_cell(input_.decode(bytes), quoted);
    }
    input_.shrink();
    return cells;
  }

  char separator_ = ',';
  bool spaced_ = false;  // typed as "a, b"
  bool fenced_ = false;  // pasted from Markdown
  std::vector<Column> header_;
  // Of the row last taken.
  uint64_t row_line_ = 1;
  bool row_spaced_ = false;
};

}  // namespace

std::unique_ptr<RowSource> open_csv_rows(TextInput input, const ColumnMap& columns, char usual_separator) {
  return std::make_unique<CsvRows>(std::move(input), columns, usual_separator);
}

}  // namespace shoal
