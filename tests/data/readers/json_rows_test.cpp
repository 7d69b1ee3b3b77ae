#include "data/readers/reading.h"
#include "support/errors.h"

namespace shoal::test {
namespace {

TEST(JsonRows, EveryLayoutGivesTheSameRowsUnderEveryName) {
  const Lines expected = {R"({"text":"a}\"["})", R"({"text":"b"})"};
  for (const std::string layout :
       {"A\nB\n", "\n\nA\n \n\nB", "AB", "A,\nB,\n", "[A,B]", "[\n  A,\n  B,\n]\n", "[A]\n[B]",
        "A\n\ufeffB\n\x1a", R"({"version": 1, "data": [A, B], "tags": ["x"]})"}) {
    for (const char* gap : {"", "\n  "}) {
      const std::string a = fmt::format(R"({{{0}"text": "a}}\"["{0}}})", gap);
      const std::string b = fmt::format(R"({{{0}"text": "b"{0}}})", gap);
      const std::string text = with_replaced(with_replaced(layout, "A", a), "B", b);
      for (const char* name : {"d.jsonl", "d.JSON", "d", "d.csv", "d.jsonl.txt"}) {
        EXPECT_EQ(read_saved(name, text).rows, expected) << name << ": " << text;
      }
    }
  }
}

TEST(JsonRows, ALoneConversationIsARowNotAWrapper) {
  const std::string row = R"({"meta":[{"a":1}],"messages":[{"role":"user","content":"hi"}]})";
  EXPECT_EQ(read_saved("d.json", row).rows, Lines{row});
}

TEST(JsonRows, EachBrokenLineIsOneBadRow) {
  const FileContents read = read_saved("d.jsonl",
                                       "{\"text\": \"open\n"
                                       "{\"text\": \"a\"}\n"
                                       "{\"text\": \"b\",\n"
                                       "\n"
                                       "# a comment, with a comma\n"
                                       "\"a string\"\n"
                                       "{'text': 'python'}\n"
                                       "{\"text\": \"c\"}");
  EXPECT_EQ(read.places, (Lines{"d.jsonl:2", "d.jsonl:8"}));
  ASSERT_EQ(read.bad_rows.size(), 5);
  EXPECT_TRUE(read.bad_rows[0].starts_with("d.jsonl:1: not valid JSON: column")) << read.bad_rows[0];
  EXPECT_TRUE(read.bad_rows[1].starts_with("d.jsonl:3: not valid JSON"));
  EXPECT_TRUE(read.bad_rows[2].starts_with("d.jsonl:5: JSON has no comments"));
  EXPECT_TRUE(read.bad_rows[3].starts_with("d.jsonl:6: a row must be an object"));
  EXPECT_TRUE(read.bad_rows[4].starts_with("d.jsonl:7: this is Python's notation"));
}

TEST(JsonRows, AListGoesOnAfterABadElement) {
  const FileContents read = read_saved("d.json", "[\n{\"text\": oops},\n7,\n{\"text\": \"a\"}]");
  EXPECT_EQ(read.places, Lines{"d.json:4"});
  EXPECT_EQ(read.bad_rows.size(), 2);
}

TEST(JsonRows, CommonSlipsAreNamed) {
  EXPECT_EQ(read_saved("d.jsonl", "```json\n{\"a\": 1,}").bad_rows,
            (Lines{"d.jsonl:1: this is a Markdown fence, not JSON; remove the ``` lines",
                   "d.jsonl:2: not valid JSON: a comma stands before a closing brace; remove it"}));
}

TEST(JsonRows, PythonsNanIsNull) {
  EXPECT_EQ(read_saved("d.jsonl", R"({"text": "NaN", "a": NaN, "b": -Infinity})").rows,
            Lines{R"({"text":"NaN","a":null,"b":null})"});
}

TEST(JsonRows, ANumberThatStandsForTextReadsAsTyped) {
  for (const std::string typed : {"2.50", "1e3", "12345678901234567890123", "-0", "1E-7"}) {
    for (const std::string row :
         {R"({"completion":N})", R"({"messages":[{"content":N}]})", R"({"conversations":[{"value":N}]})",
          R"({"messages":[{"content":[{"text":N}]}]})", R"({"history":[["q",N]]})"}) {
      EXPECT_EQ(read_saved("d.jsonl", with_replaced(row, "N", typed)).rows,
                Lines{with_replaced(row, "N", '"' + typed + '"')});
    }
  }
  EXPECT_EQ(read_saved("d.csv", "messages\n\"[{\"\"content\"\": 2.50}]\"").rows,
            Lines{R"({"messages":[{"content":"2.50"}]})"});
}

TEST(JsonRows, OtherNumbersStayNumbers) {
  const std::string row =
      R"({"prompt":0.1,"completion":4,"labels":[-100,N],"messages":[{"weight":N,"content":{"value":N},)"
      R"("tool_calls":[{"arguments":{"value":N,"text":N}}]}]})";
  EXPECT_EQ(read_saved("d.jsonl", with_replaced(row, "N", "0.50")).rows,
            Lines{with_replaced(row, "N", "0.5")});
  EXPECT_EQ(
      read_saved("d.jsonl", R"({"messages":[{"arguments":{"n":12345678901234567890123}}]})").bad_rows,
      Lines{"d.jsonl:1: 12345678901234567890123 has too many digits to keep as a number; put it in quotes"});
}

TEST(JsonRows, ARepeatedKeyIsRefusedWhereItWouldLoseText) {
  const FileContents read = read_saved("d.jsonl", R"({"text": "a", "text": "b"}
      {"messages": [{"role": "user", "content": "q", "role": "assistant", "content": "a"}]}
      {"id": 1, "id": 2, "text": "c"})");
  EXPECT_EQ(read.bad_rows, (Lines{"d.jsonl:1: an object has the key 'text' twice; keep one",
                                  "d.jsonl:2: an object has the key 'role' twice; keep one"}));
  EXPECT_EQ(read.rows, Lines{R"({"id":2,"text":"c"})"});
}

TEST(JsonRows, ALongRowKeepsOnlyTheNamesOfUnwantedColumns) {
  const std::string list = "[" + repeated_text("1, ", 100'000) + R"("]}"])";
  EXPECT_EQ(read_saved("d.jsonl", R"({"v": )" + list + R"(, "t\u0065xt": "x", "n": 1 })").rows,
            Lines{R"({"v":null,"text":"x","n":null})"});
  EXPECT_EQ(read_saved("d.jsonl", R"({"v": )" + list + R"( "text": "x"})").bad_rows.size(), 1);
}

TEST(JsonRows, KeysBesideTheListOfRowsAreReported) {
  EXPECT_EQ(read_saved("d.json", R"({"context": "x", "data": [{"text": "a"}], "tags": []})").messages,
            "d.json: reading the list under 'data'\n"
            "d.json: not read, as outside the list of rows: context\n"
            "d.json: not read, as outside the list of rows: tags\n");
}

TEST(JsonRows, FaultsThatHideRowsEndTheFile) {
  EXPECT_INPUT_ERROR(read_saved("d.json", "[{\"text\": \"a\"},\n"),
                     "d.json:2: the file ends before its list");
  EXPECT_INPUT_ERROR(read_saved("d.json", "[{\"text\": \"a"), "d.json:1: the file ends inside this row");
  EXPECT_INPUT_ERROR(read_saved("d.json", "[{\n\"text\": \"a},\n{}]"), "d.json:2: not valid JSON: a string");
  EXPECT_INPUT_ERROR(read_saved("d.json", "[{}]\n{}"), "d.json:2: more text follows");
  EXPECT_INPUT_ERROR(read_saved("d.json", R"({"train": [{}], "test": [{}]})"), "second list of rows, 'test'");
  EXPECT_INPUT_ERROR(read_saved("d.json", R"({"train": [{}])"), "is not closed");
}

TEST(JsonRows, RowsBeyondTheLimitsAreSkippable) {
  const std::string deep = "{\"a\":" + std::string(200, '[') + std::string(200, ']') + "}\n";
  const std::string wide = "{" + repeated_text("\"a\":1,", kMaxColumns) + "\"a\":1}\n";
  const std::string huge = R"({"text":")" + std::string(kMaxRowBytes, 'x') + "\"}\n";
  const FileContents read = read_saved("d.jsonl", "{}\n" + deep + wide + huge + "{}");
  EXPECT_EQ(read.places, (Lines{"d.jsonl:1", "d.jsonl:5"}));
  EXPECT_EQ(read.bad_rows, (Lines{"d.jsonl:2: JSON nests deeper than 128 levels",
                                  "d.jsonl:3: an object has more than 4096 keys",
                                  "d.jsonl:4: the row is longer than 32 MB"}));
}

TEST(Columns, NamesMatchWhateverTheirCaseAndSpace) {
  EXPECT_EQ(read_saved("d.jsonl", R"({" Text ": "a", "ID": 1})").rows, Lines{R"({"text":"a","ID":1})"});
  EXPECT_EQ(read_saved("d.jsonl", R"({"Text": "a", "text": "b"})").rows, Lines{R"({"Text":"a","text":"b"})"});
  EXPECT_EQ(read_saved("d.jsonl", R"({"Text": "a", "TEXT": "b"})").bad_rows.size(), 1);
}

TEST(Columns, RenamesReplaceTheStandardColumns) {
  const ReaderOptions options{.renames = parse_column_renames("prompt=Question, completion = output")};
  const FileContents read =
      read_saved("d.jsonl", "{\"prompt\":0,\"question\":\"q\",\"output\":\"a\"}\n{\"questoin\":1}", options);
  EXPECT_EQ(read.rows, Lines{R"-({"prompt (the file's own)":0,"prompt":"q","completion":"a"})-"});
  EXPECT_EQ(read.bad_rows, Lines{"d.jsonl:2: --columns names 'Question', but the columns here are questoin; "
                                 "did you mean 'questoin'?"});
}

TEST(Columns, MistakenRenamesAreExplained) {
  EXPECT_INPUT_ERROR(parse_column_renames("query=prompt"), "write prompt=query");
  EXPECT_INPUT_ERROR(parse_column_renames("promt=q"), "did you mean 'prompt'");
  EXPECT_INPUT_ERROR(parse_column_renames("prompt"), "takes pairs");
  EXPECT_INPUT_ERROR(parse_column_renames("text=a,text=b"), "twice");
}

}  // namespace
}  // namespace shoal::test
