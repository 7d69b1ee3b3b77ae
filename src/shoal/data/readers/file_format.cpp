
#include <algorithm>
#include <array>

#include "shoal/data/readers/csv_scan.h"
#include "shoal/data/readers/data_files.h"
#include "shoal/data/readers/json_scan.h"
#include "shoal/data/readers/names.h"
#include "shoal/data/readers/row_source.h"

namespace shoal {
namespace {

// Refuses the files that are often mistaken for data.
void refuse_foreign_format(std::string_view head, const std::string& name) {
  struct Signature {
    size_t offset;
    std::string_view magic;
    std::string_view what;
  };
  constexpr std::array<Signature, 13> kSignatures = {{
      {0, "PK\x03\x04", "a zip archive; unpack it and pass the folder"},
      {0, "\xd0\xcf\x11\xe0", "an Excel or Word document; save it as CSV UTF-8 or plain text"},
      {0, "%PDF-", "a PDF; extract its text first, for instance with pdftotext"},
      {0, "{\\rtf", "a rich text document; save it as plain text"},
      {4, "1AY&SY", "compressed with bzip2; unpack it, or compress it with gzip or zstd"},
      {0, "\xfd\x37zXZ", "compressed with xz; unpack it, or compress it with gzip or zstd"},
      {0, "7z\xbc\xaf", "a 7-Zip archive; unpack it and pass the folder"},
      {257, std::string_view("ustar\0", 6), "a tar archive; unpack it and pass the folder"},
      {257, std::string_view("ustar  \0", 8), "a tar archive; unpack it and pass the folder"},
      {0, "SQLite format 3", "an SQLite database; export the table as CSV or JSON"},
      {0, "ARROW1", "an Arrow file; save it as Parquet or JSONL"},
      {0, "\xff\xff\xff\xff", "an Arrow stream; save the data set with to_parquet or to_json"},
      {0, "version https://git-lfs", "a Git LFS pointer, not the data; run git lfs pull"},
  }};
  const auto zip_holds = [&](std::string_view part) {
    return head.starts_with("PK\x03\x04") && head.find(part) != std::string_view::npos;
  };
  if (zip_holds("xl/w") || zip_holds("opendocument.spreadsheet")) {
    fail_input("{} is a spreadsheet workbook (xlsx or ods); save the sheet as CSV UTF-8", name);
  }
  if (zip_holds("word/document")) fail_input("{} is a Word document; save it as plain text", name);
  for (const auto& [offset, magic, what] : kSignatures) {
    if (head.substr(std::min(offset, head.size())).starts_with(magic)) fail_input("{} is {}", name, what);
  }
}

// Text may hold a stray control character; one random byte in ten is one.
bool looks_binary(std::string_view head) {
  const size_t controls =
      std::ranges::count_if(head, [](uint8_t c) { return c < ' ' && (c < '\t' || c > '\r') && c != '\x1b'; });
  return controls > 2 && controls * 25 > head.size();
}

// An object that opens with a key, alone or first in a list.
bool starts_like_json_rows(std::string_view head) {
  if (head.starts_with('[')) head.remove_prefix(1);
  return !scan_json_members(head.substr(0, 4096)).empty();
}

DataFormat format_by_content(std::string_view head, const ColumnMap& columns) {
  if (starts_like_json_rows(head)) return DataFormat::json;
  // Prose has lines such as "Input" too, so one name counts only in the first row.
  const CsvLayout layout = find_csv_layout(head, columns, ',');
  return layout.wanted_columns > (layout.title_rows == 0 ? 0 : 1) ? DataFormat::csv : DataFormat::text;
}

// The content corrects a name that says rows of the wrong kind. Any content is valid plain text, though.
DataFormat choose_text_format(DataFormat named, TextInput& input, const ColumnMap& columns) {
  std::string_view head = input.peek(TextInput::kHeadBytes);
  if (looks_binary(head.substr(0, 4096))) {
    fail_input(
        "{}: this is a binary file, or UTF-16 with no byte-order mark, which needs --encoding utf-16le or "
        "utf-16be. Data is JSONL, JSON, CSV, TSV, plain text or Parquet",
        input.place(1));
  }
  head.remove_prefix(json_space_length(head));
  const DataFormat content = format_by_content(head.substr(0, size_t{16} << 10), columns);
  if (named == DataFormat::unknown) return content;
  if (named == DataFormat::text) {
    if (content != DataFormat::text) {
      input.reporter().warn(
          fmt::format("{} looks like rows but is read as one plain text; to read rows, name it {}",
                      input.name(), content == DataFormat::json ? ".jsonl" : ".csv"));
    }
    return named;
  }
  const std::string start = fold_name(head.substr(0, 16));
  if (start.starts_with("<!doctype html") || start.starts_with("<html")) {
    fail_input("{} is a web page, not the data; download the raw file", input.name());
  }
  const bool misnamed = named == DataFormat::json
                            ? content == DataFormat::csv && !head.starts_with('[') && !head.starts_with('{')
                            : content == DataFormat::json;
  return misnamed ? content : named;
}

}  // namespace

std::unique_ptr<RowSource> open_rows(const Path& path, const ColumnMap& columns, const std::string& encoding,
                                     Reporter& reporter) {
  constexpr std::string_view kParquetMagic = "PAR1";
  const std::string name = data_file_name(path);
  ByteInput stored = open_stored_bytes(path);
  if (stored.peek(4) == kParquetMagic && can_reread({path})) return open_parquet_rows(path, columns);

  ByteInput bytes = decompressed(std::move(stored), name);
  if (bytes.peek(4) == kParquetMagic) {
    fail_input("{}: Parquet is read from its end, so it must be a plain file, not piped or compressed", name);
  }
  refuse_foreign_format(bytes.peek(size_t{16} << 10), name);
  const DataFormat named = format_by_name(path);
  if (named == DataFormat::parquet) fail_input("{} is not a Parquet file: it does not start with PAR1", name);

  TextInput input(std::move(bytes), path, encoding, reporter);
  switch (choose_text_format(named, input, columns)) {
    case DataFormat::json:
      return open_json_rows(std::move(input), columns);
    case DataFormat::csv:
      return open_csv_rows(std::move(input), columns, ',');
    case DataFormat::tsv:
      return open_csv_rows(std::move(input), columns, '\t');
    default:
      return open_text_chunks(std::move(input));
  }
}

}  // namespace shoal
