#include <unistd.h>

#include <array>

#include "data/readers/reading.h"
#include "shoal/base/json.h"
#include "support/errors.h"
#include "support/files.h"

namespace shoal::test {
namespace {

std::string text_row(const std::string& text) { return Json{{"text", text}}.dump(); }

TEST(Encodings, AnotherEncodingStopsTheFileUntilTheFlagNamesIt) {
  struct Case {
    const char* written;
    std::string flag, text;
  };
  // The second bytes of 表 and 淺 are backslashes.
  for (const auto& [written, flag, text] :
       {Case{"CP1252", "windows-1252", "café’s “5 €”"}, Case{"ISO-8859-2", "Latin-2", "było żółte"},
        Case{"CP1251", "cp1251", "привет"}, Case{"GBK", "gbk", "你好世界淺"},
        Case{"CP932", "shift_jis", "こんにちは\n表"}, Case{"MACINTOSH", "mac_roman", "réponse"},
        Case{"CP1255", "cp1255", "שלום"}}) {
    const std::string rows = encoded_as(written, text_row("ok") + "\n" + text_row(text));
    EXPECT_INPUT_ERROR(read_saved("d.jsonl", rows), "d.jsonl:2: the text is not valid UTF-8") << flag;
    EXPECT_INPUT_ERROR(read_saved("d.jsonl", rows), "--encoding") << flag;
    EXPECT_EQ(read_saved("d.jsonl", gzipped(rows), {.encoding = flag}).rows,
              (Lines{text_row("ok"), text_row(text)}));
    for (const auto& [name, bytes] : {std::pair{"d.csv", "text\n\"" + text + '"'}, {"d.txt", text}}) {
      const FileContents read = read_saved(name, encoded_as(written, bytes), {.encoding = flag});
      EXPECT_EQ(read.rows, Lines{text_row(text)}) << flag;
      EXPECT_EQ(read.messages, "");
    }
  }
}

TEST(Encodings, EncodingsThatPassForAsciiNeedTheFlagToo) {
  EXPECT_INPUT_ERROR(read_saved("d.csv", encoded_as("UTF-16LE", "text\nab\n")), "--encoding utf-16le");
  for (const char* encoding : {"UTF-16LE", "UTF-16BE", "UTF-32LE", "ISO-2022-JP"}) {
    EXPECT_EQ(read_saved("d.csv", encoded_as(encoding, "text\n日本\n"), {.encoding = encoding}).rows,
              Lines{text_row("日本")});
  }
}

TEST(Encodings, TheFlagLeavesUtf8AndMarkedFilesAlone) {
  const std::string ascii = "text\n" + std::string(300'000, 'x') + "\n";
  for (const char* flag : {"latin2", "utf-16le", "gbk"}) {
    for (const std::string& bytes : {ascii + "żółć\n", encoded_as("UTF-16BE", "\ufefftext\nżółć\n")}) {
      EXPECT_EQ(read_saved("d.csv", bytes, {.encoding = flag}).rows.back(), text_row("żółć")) << flag;
    }
    EXPECT_EQ(read_saved("d.csv", "text\nab\n", {.encoding = flag}).rows, Lines{text_row("ab")});
  }
  // By chance, the first of these words is valid UTF-8 as well.
  EXPECT_EQ(read_saved("d.csv", encoded_as("LATIN2", "text\nPÓŁ\nżółć\n"), {.encoding = "latin2"}).rows,
            (Lines{text_row("PÓŁ"), text_row("żółć")}));
  EXPECT_INPUT_ERROR(read_saved("d.csv", ascii + "\xbf\n"), "--encoding");
}

TEST(Encodings, AStrayByteIsABadRowOnceTheEncodingIsNamed) {
  const std::string bytes = "text\ncaf\xe9\ncafé\nok\n";
  EXPECT_INPUT_ERROR(read_saved("d.csv", bytes), "d.csv:2: the text is not valid UTF-8 (byte 0xe9)");
  for (const FileContents& read :
       {read_saved("d.csv", bytes, {.encoding = "UTF-8"}), read_saved("d.csv", "\ufeff" + bytes)}) {
    EXPECT_EQ(read.rows, (Lines{text_row("café"), text_row("ok")}));
    ASSERT_EQ(read.bad_rows.size(), 1);
    EXPECT_TRUE(read.bad_rows[0].starts_with("d.csv:2: the text is not valid UTF-8"));
  }
}

TEST(Encodings, AWrongFlagIsRefused) {
  for (const char* flag : {"ascii", "utf-8", "cp1252"}) {
    EXPECT_EQ(read_saved("d.csv", "text\nok\na\x81\n", {.encoding = flag}).bad_rows,
              Lines{fmt::format("d.csv:3: the text is not valid {}; check --encoding", flag)});
  }
  for (const char* flag : {"klingon", "ascii//IGNORE", " "})
    EXPECT_INPUT_ERROR(read_saved("d.csv", "text\nok\n", {.encoding = flag}), "is no encoding known here");
}

TEST(Encodings, APipeTakesTheFlag) {
  std::array<int, 2> ends{};
  ASSERT_EQ(::pipe(ends.data()), 0);
  ASSERT_EQ(::write(ends[1], "text\n\xbf\n", 7), 7);
  ::close(ends[1]);
  EXPECT_EQ(read_records({fmt::format("/dev/fd/{}", ends[0])}, {.encoding = "latin2"}).rows,
            Lines{text_row("ż")});
  ::close(ends[0]);
}

// Stored runs hold these offsets.
TEST(Encodings, OffsetsCountStoredBytesInSingleByteEncodingsAndUtf8InTheOthers) {
  struct Case {
    const char* encoding;
    std::string mark;
    uint64_t offset;
  };
  for (const auto& [encoding, mark, offset] :
       {Case{"CP1252", "", 7}, Case{"UTF-16LE", "", 10}, Case{"UTF-16LE", "\ufeff", 13}}) {
    const TempDir folder;
    Reporter quiet;
    RecordReader reader({folder.write("d.csv", encoded_as(encoding, mark + "text\né€\nb\n"))},
                        {.encoding = encoding}, quiet);
    reader.next();
    EXPECT_EQ(reader.position().offset, offset) << encoding;
    EXPECT_EQ(reader.can_jump(), offset == 7);
  }
}

TEST(Encodings, Utf16SurvivesBufferEdgesAndNamesItsFaults) {
  const std::string text = repeated_text("a😀字", 30'000);
  EXPECT_TRUE(read_saved("d.jsonl", encoded_as("UTF-16", text_row(text))).rows == Lines{text_row(text)});
  EXPECT_INPUT_ERROR(read_saved("d.txt", encoded_as("UTF-16", "abc") + "d"), "ends inside a character");
  const std::string half_a_pair =
      encoded_as("UTF-16LE", "\ufefftext\n") + "\x01\xd8" + encoded_as("UTF-16LE", "\nb");
  const FileContents read = read_saved("d.csv", half_a_pair);
  EXPECT_EQ(read.rows, Lines{text_row("b")});
  EXPECT_TRUE(read.bad_rows.at(0).starts_with("d.csv:2: the text is not valid UTF-16LE"));
}

}  // namespace
}  // namespace shoal::test
