#include <rapidcheck.h>

#include "data/readers/reading.h"
#include "shoal/base/json.h"
#include "support/files.h"

namespace shoal::test {
namespace {

std::string one_of(const Lines& choices) { return *rc::gen::elementOf(choices); }

int up_to(int most) { return *rc::gen::resize(100, rc::gen::inRange(0, most + 1)); }

std::string awkward_cell() {
  std::string cell;
  for (int i = up_to(6); i > 0; --i) {
    cell += one_of({"a", " ", ",", ";", "\t", "|", "\"", "\n", "\\", "}", "[", "é", "字", "😀", "text"});
  }
  return cell.insert(up_to(1) * cell.size(), "x");  // a row of blanks is no row
}

std::string as_csv(const Json& rows, const std::string& separator) {
  const std::string line_end = one_of({"", separator}) + one_of({"\n", "\n\n"});
  const bool quote_all = up_to(1) == 1;
  const auto quoted = [&](const std::string& cell) {
    const bool plain = !quote_all && cell.find_first_of(separator + "\"\n") == std::string::npos;
    return plain ? cell : "\"" + with_replaced(cell, "\"", "\"\"") + "\"";
  };
  std::string text = one_of({"", "sep=" + separator + "\n", "My data, 2024\n\n"});
  text += quoted(one_of({"prompt", "Prompt "})) + separator + quoted(one_of({"completion", "COMPLETION"}));
  for (const Json& row : rows) {
    text += line_end + quoted(row["prompt"]);
    text += separator + quoted(row["completion"]);
  }
  return text + one_of({"", line_end});
}

std::string as_json(const Json& rows) {
  const int indent = up_to(2) - 1;
  const bool escape = up_to(1) == 1;
  const int layout = up_to(2);
  if (layout > 0) return (layout == 1 ? rows : Json{{"data", rows}}).dump(indent, ' ', escape);
  std::string text;
  for (const Json& row : rows) text += row.dump(indent, ' ', escape) + one_of({"\n", "\n\n"});
  return text;
}

// Up to three files, each in its own format, line ends, encoding and compression.
std::vector<Path> save_any_way(const TempDir& folder, Lines& expected) {
  std::vector<Path> files;
  for (int file = up_to(2); file >= 0; --file) {
    Json rows = Json::array();
    for (int row = up_to(4); row >= 0; --row) {
      rows.push_back({{"prompt", awkward_cell()}, {"completion", awkward_cell()}});
      expected.push_back(rows.back().dump());
    }
    const std::string extension = one_of({".csv", ".jsonl"});
    std::string bytes = extension == ".csv" ? as_csv(rows, one_of({",", ";", "\t", "|"})) : as_json(rows);
    const std::string encoding = one_of({"UTF-8", "UTF-8", "UTF-16LE", "UTF-16BE", "UTF-32LE", "UTF-32BE"});
    const std::string mark = encoding == "UTF-8" ? one_of({"", "\ufeff"}) : "\ufeff";
    bytes = with_replaced(bytes, "\n", one_of({"\n", "\r\n", "\r"}));
    bytes = encoded_as(encoding.c_str(), bytes.insert(0, mark));
    bytes = one_of({bytes, gzipped(bytes), zstd_packed(bytes)});
    files.push_back(folder.write(std::to_string(file) + one_of({extension, ""}), bytes));
  }
  return files;
}

TEST(ReaderProperties, RowsSavedAnyWayReadBackTheSame) {
  EXPECT_TRUE(rc::check([] {
    const TempDir folder;
    Lines expected;
    const FileContents read = read_records(save_any_way(folder, expected));
    RC_ASSERT(read.bad_rows == Lines{});
    RC_ASSERT(read.rows == expected);
  }));
}

TEST(ReaderProperties, EveryAddressAndPositionCanBeReturnedTo) {
  EXPECT_TRUE(rc::check([] {
    const TempDir folder;
    Lines expected;
    const std::vector<Path> files = save_any_way(folder, expected);
    Reporter quiet;
    RecordReader reader(files, {}, quiet);
    Lines places;
    std::vector<RecordPosition> addresses;
    std::vector<RecordPosition> positions = {reader.position()};
    while (const std::optional<Record> record = reader.next()) {
      places.push_back(record->place);
      addresses.push_back(record->address);
      positions.push_back(reader.position());
    }

    RecordReader fresh(files, {}, quiet);
    for (RecordReader* used : {&fresh, &fresh, &reader}) {
      const int row = up_to(static_cast<int>(expected.size()) - 1);
      used->seek(up_to(1) == 1 ? addresses[row] : positions[row]);
      const Record again = used->next().value();
      RC_ASSERT(again.columns->dump() == expected[row]);
      RC_ASSERT(again.place == places[row]);
      RC_ASSERT(again.address == addresses[row] && used->position() == positions[row + 1]);
    }
    fresh.seek(positions.back());
    RC_ASSERT(!fresh.next());
  }));
}

TEST(ReaderProperties, LargeFilesCanBeVisitedInAnyOrder) {
  std::string text = "text\r\n";
  for (int row = 0; row < 24; ++row)
    text += fmt::format("\"{}\r\n{}\"\r\n", row, std::string(row * 1500, 'x'));
  for (const std::string& bytes : {text, gzipped(text)}) {
    const TempDir folder;
    Reporter quiet;
    RecordReader reader({folder.write("d.csv", bytes)}, {}, quiet);
    std::vector<Record> records;
    while (const std::optional<Record> record = reader.next()) records.push_back(*record);
    ASSERT_EQ(records.size(), 24);
    for (const int row : {23, 0, 22, 1}) {
      reader.seek(records[row].address);
      const Record again = reader.next().value();
      EXPECT_TRUE(again.columns->at("text") == fmt::format("{}\n{}", row, std::string(row * 1500, 'x')));
      EXPECT_TRUE(again.place.ends_with(fmt::format(":{}", 2 + 2 * row)));
    }
  }
}

}  // namespace
}  // namespace shoal::test
