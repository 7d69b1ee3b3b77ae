#include "data/readers/reading.h"
#include "support/errors.h"

namespace shoal::test {
namespace {

TEST(CsvRows, SavedAndTypedFormsGiveTheCleanRows) {
  const Lines expected = {R"({"prompt":"a","completion":"b"})", R"({"prompt":"c","completion":"d"})"};
  for (const char* text :
       {"prompt,completion\na,b\nc,d\n", "Prompt ; COMPLETION\ra;b\rc;d",
        "sep=^\r\nprompt^completion\r\na^b\r\nc^d\r\n", "prompt|completion|\na|b|\n\n||\nc|d",
        "Export, of \"today;;\n;;\nprompt;completion\na;b;;\nc;d\n",
        "Prompt\n\nprompt\tcompletion\na\tb\nc\td\n", ",prompt,completion\n,a,b\n,c,d\n",
        "\"prompt\", \"completion\"\n\"a\", \"b\" \nc,d\n",
        "prompt,completion\na,b\n\ufeffprompt,completion\nc,d\n"}) {
    for (const char* name : {"d.csv", "d.tsv", "d", "d.jsonl"}) {
      const FileContents read = read_saved(name, text);
      EXPECT_EQ(read.rows, expected) << name << ": " << text;
      EXPECT_EQ(read.bad_rows, Lines{});
    }
  }
}

TEST(CsvRows, RowsPassedOverAreReported) {
  EXPECT_EQ(read_saved("d.csv", "Title\nby me\n\nid,text\n1,a\nid,text\n").messages,
            "d.csv:4: the header is here, so the 2 rows above it are not read\n"
            "d.csv:6: the header is repeated here, and is not read as a row\n");
}

TEST(CsvRows, AHeaderAmongTheDataIsRefused) {
  EXPECT_INPUT_ERROR(read_saved("d.csv", "a,b\r\nc,d\r\nprompt,completion\r\nx,y\r\n"),
                     "d.csv:3: this looks like the header, but the 2 rows above it look like data");
  EXPECT_EQ(read_saved("d.csv", "By,me\r\nYear,2024\r\n\r\nprompt,completion\r\nx,y\r\n").rows.size(), 1);
  EXPECT_INPUT_ERROR(read_saved("d.csv", "prompt,completion\na,b\ncompletion,prompt\nd,c\n"),
                     "d.csv:3: the header is repeated here in another order");
  EXPECT_EQ(read_saved("d.csv", "prompt,completion\na,b\nPrompt,Completion\nc,d\n").rows.size(), 2);
}

TEST(CsvRows, AColumnWithoutANameIsNamedByItsNumber) {
  EXPECT_EQ(read_saved("d.csv", ",text,,id\n0,a,note,7\n").rows,
            Lines{R"-({"(column 1)":"0","text":"a","(column 3)":"note","id":"7"})-"});
}

TEST(CsvRows, ALongCellIsReadOnlyIfItIsWanted) {
  const std::string cell = repeated_text("a \"\"b\"\"\r\n", 40'000);
  const FileContents read = read_saved("d.csv", fmt::format("blob,text\n\"{0}\",\"{0}\"\n1,c\n", cell));
  EXPECT_TRUE(read.rows == (Lines{R"({"blob":null,"text":")" + repeated_text(R"(a \"b\"\n)", 40'000) + "\"}",
                                  R"({"blob":"1","text":"c"})"}));
  EXPECT_EQ(read.places.back(), "d.csv:80003");
}

TEST(CsvRows, DataThatHoldsColumnNamesIsNotTheHeader) {
  EXPECT_EQ(read_saved("d.csv", "id,text\ninput,output\n").rows, Lines{R"({"id":"input","text":"output"})"});
  EXPECT_EQ(read_saved("d.csv", "text\none\ninput,output\ntwo\n").rows.size(), 3);
}

TEST(CsvRows, UnknownColumnsAreStillFoundForTheMessageAboutThem) {
  EXPECT_EQ(read_saved("d.csv", "Title\nq;a\n1,5;2\n3;4\n").rows,
            (Lines{R"({"q":"1,5","a":"2"})", R"({"q":"3","a":"4"})"}));
}

TEST(CsvRows, OneColumnKeepsItsCommasAndQuotations) {
  EXPECT_EQ(read_saved("d.csv", "text\na, b; c\n\"d,\ne\"\n\"Go,\" he said\n").rows,
            (Lines{R"({"text":"a, b; c"})", R"({"text":"d,\ne"})", R"({"text":"\"Go,\" he said"})"}));
}

TEST(CsvRows, TheHeaderTellsWhetherASpaceAfterTheSeparatorIsText) {
  EXPECT_EQ(read_saved("d.csv", "n, text\n1, a\n2, \" b\"\n").rows,
            (Lines{R"({"n":"1","text":"a"})", R"({"n":"2","text":" b"})"}));
  EXPECT_EQ(read_saved("d.csv", "n,text\n1, a\n").rows, Lines{R"({"n":"1","text":" a"})"});
}

TEST(CsvRows, AFenceIsNoRowAndAStrayZeroByteIsText) {
  EXPECT_EQ(read_saved("d.csv", std::string("```csv\ntext\nsome words") + '\0' + "\n```\n").rows,
            Lines{R"({"text":"some words\u0000"})"});
}

TEST(CsvRows, TabsNeedNoQuoting) {
  EXPECT_EQ(read_saved("d.tsv", "text\tn\n\"Go,\" he said\t5\" disk\n").rows,
            Lines{R"({"text":"\"Go,\" he said","n":"5\" disk"})"});
}

TEST(CsvRows, ListColumnsHoldJson) {
  const FileContents read =
      read_saved("d.csv", "text,input_ids,labels\n[1],\"[1, 2]\",\nx,[3],good\nx,[1 2],\n");
  EXPECT_EQ(read.rows, (Lines{R"({"text":"[1]","input_ids":[1,2],"labels":null})",
                              R"({"text":"x","input_ids":[3],"labels":"good"})"}));
  ASSERT_EQ(read.bad_rows.size(), 1);
  EXPECT_TRUE(read.bad_rows[0].starts_with("d.csv:4: column 'input_ids': not valid JSON"));
}

TEST(CsvRows, BadRowsNameTheirLinesAndReadingGoesOn) {
  const FileContents read =
      read_saved("d.csv", "prompt,completion\n\"a\nb\",c\n1,2,3\nshort\n\"x\" y,z\n\"open,z\nd,e\n");
  EXPECT_EQ(read.places, (Lines{"d.csv:2", "d.csv:8"}));
  ASSERT_EQ(read.bad_rows.size(), 4);
  EXPECT_TRUE(read.bad_rows[0].starts_with("d.csv:4: the header has 2 columns but this row has 3"));
  EXPECT_TRUE(read.bad_rows[1].starts_with("d.csv:5: the header has 2 columns but this row has 1"));
  EXPECT_TRUE(read.bad_rows[2].starts_with("d.csv:6: text follows a closing quote"));
  EXPECT_TRUE(read.bad_rows[3].starts_with("d.csv:7: a quote is opened and never closed"));
}

TEST(CsvRows, AFaultyHeaderEndsTheFile) {
  EXPECT_INPUT_ERROR(read_saved("d.csv", "text,text\na,b\n"), "two columns are named 'text'");
  EXPECT_INPUT_ERROR(read_saved("d.csv", "q,a\n1,2\n", {.renames = {{"text", "body"}}}),
                     "columns here are q, a");
}

}  // namespace
}  // namespace shoal::test
