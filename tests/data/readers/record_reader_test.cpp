#include <unistd.h>

#include <array>

#include "data/readers/reading.h"
#include "shoal/base/json.h"
#include "shoal/data/readers/data_files.h"
#include "support/errors.h"
#include "support/files.h"

namespace shoal::test {
namespace {

Lines chunks_of_text(std::string_view bytes) {
  const TempDir folder;
  Reporter quiet;
  RecordReader reader({folder.write("d.txt", bytes)}, {}, quiet);
  Lines chunks;
  bool ended = false;
  while (const std::optional<Record> record = reader.next()) {
    EXPECT_TRUE(record->plain_text && !ended);
    EXPECT_EQ(record->first, chunks.empty());
    ended = record->last;
    chunks.push_back(record->columns->at("text"));
    reader.seek(record->address);
    EXPECT_TRUE(*reader.next().value().columns == *record->columns);
  }
  EXPECT_TRUE(ended);
  return chunks;
}

TEST(PlainText, IsCutAtTheSafestPlaceThereIs) {
  struct Case {
    std::string piece, before_cut, after_cut;
  };
  for (const auto& [piece, before_cut, after_cut] :
       {Case{"One two.\nThree \nfour\n\n", "two.\n", "Three"},
        Case{"One two.\r\nThree\r\n\r\n", "two.\n", "Three"}, Case{"one two  three\n\n", "one", " two"},
        Case{"你好世界。", "界", "。"}, Case{"😀", "😀", "😀"}, Case{"\r\n", "\n", "\n"}}) {
    const std::string text = repeated_text(piece, 70'000 / piece.size());
    const Lines chunks = chunks_of_text("\ufeff" + text);
    ASSERT_EQ(chunks.size(), 2) << piece;
    EXPECT_TRUE(chunks[0].ends_with(before_cut) && chunks[1].starts_with(after_cut)) << piece;
    EXPECT_TRUE(chunks[0] + chunks[1] == with_replaced(text, "\r\n", "\n")) << piece;
  }
}

TEST(PlainText, StaysTextWhenItLooksLikeRows) {
  const FileContents read = read_saved("d.txt", R"({"a":1})");
  EXPECT_EQ(read.rows, Lines{R"({"text":"{\"a\":1}"})"});
  EXPECT_TRUE(read.messages.ends_with("name it .jsonl\n"));
  EXPECT_EQ(read_saved("d", "[Enter]\nInput\n").rows, Lines{R"({"text":"[Enter]\nInput\n"})"});
  EXPECT_EQ(read_saved("d", "Summary\nAll well.").rows, Lines{R"({"text":"Summary\nAll well."})"});
}

TEST(Compression, ReadsEveryMemberAndRefusesDamage) {
  for (const auto pack : {gzipped, zstd_packed}) {
    const std::string packed = pack("{\"text\":\"a\"}\n{\"te") + pack("") + pack("xt\":\"b\"}\n");
    EXPECT_EQ(read_saved("d.jsonl", packed + std::string(9, '\0')).rows.size(), 2);
    EXPECT_INPUT_ERROR(read_saved("d.jsonl", packed.substr(0, packed.size() - 1)), "cut short");
    EXPECT_INPUT_ERROR(read_saved("d.jsonl", packed + "other bytes"), "damaged");
  }
}

TEST(Formats, ForeignFilesAreNamed) {
  EXPECT_INPUT_ERROR(read_saved("d.csv", "PK\x03\x04...xl/workbook.xml"), "is a spreadsheet workbook");
  EXPECT_INPUT_ERROR(read_saved("d.zip", "PK\x03\x04"), "is a zip archive");
  EXPECT_INPUT_ERROR(read_saved("d.parquet", "version https://git-lfs.github.com/spec/v1"), "git lfs pull");
  EXPECT_INPUT_ERROR(read_saved("d.jsonl", "<!DOCTYPE html>"), "is a web page");
  EXPECT_INPUT_ERROR(read_saved("d.bin", std::string("\x93\x94\0\0\0\xe1\xe2\xe3", 8)), "binary file");
  EXPECT_INPUT_ERROR(read_saved("d.parquet.gz", gzipped("PAR1")), "must be a plain file");
  EXPECT_INPUT_ERROR(read_records({"/no/such/file"}), "cannot read /no/such/file");
}

TEST(RecordReader, ReportsEmptyFiles) {
  for (const std::string name : {"d.jsonl", "d.csv", "d.txt"}) {
    EXPECT_EQ(read_saved(name, "\ufeff").messages, name + " has no rows\n");
  }
}

TEST(RecordReader, RefusesAPositionInAFileThatShrank) {
  const TempDir folder;
  Reporter quiet;
  RecordReader reader({folder.write("d.jsonl", "{}\n")}, {}, quiet);
  reader.seek({.offset = 100});
  EXPECT_INPUT_ERROR(reader.next(), "is shorter than when it was last read");
}

TEST(RecordReader, APipeGoesOnlyForwards) {
  std::array<int, 2> ends{};
  ASSERT_EQ(::pipe(ends.data()), 0);
  const std::string packed = gzipped("{\"text\":\"a\"}\n{\"text\":\"b\"}\n");
  ASSERT_EQ(::write(ends[1], packed.data(), packed.size()), packed.size());
  ::close(ends[1]);
  const std::vector<Path> files = {fmt::format("/dev/fd/{}", ends[0])};
  EXPECT_FALSE(can_reread(files));

  Reporter quiet;
  RecordReader reader(files, {}, quiet);
  reader.seek({.offset = 12});
  EXPECT_EQ(reader.next().value().columns->at("text"), "b");
  EXPECT_FALSE(reader.next());
  reader.seek({});
  EXPECT_INPUT_ERROR(reader.next(), "can be read only once");
  ::close(ends[0]);
}

}  // namespace
}  // namespace shoal::test
