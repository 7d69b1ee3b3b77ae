#include "shoal/cli/printable.h"

#include <gtest/gtest.h>

namespace shoal {
namespace {

TEST(Printable, SpellsOutWhatATerminalWouldObey) {
  EXPECT_EQ(printable("a\x1b[2J\r\a\xc2\x9b\xff"), R"(a\x1b[2J\r\x07\u009b\xff)");
  EXPECT_EQ(printable("é\t😀\n"), "é\t😀\n");
}

TEST(Printable, CutsBetweenCharactersByTheirWidth) {
  EXPECT_EQ(display_width("a日本"), 5);
  EXPECT_EQ(cut_to_width("a日本", 4), "a日");
}

TEST(Printable, QuotesOnlyWhatAShellWouldChange) {
  EXPECT_EQ(shell_word("runs/a@best"), "runs/a@best");
  EXPECT_EQ(shell_word("it's $x"), R"('it'\''s $x')");
  EXPECT_EQ(shell_word(""), "''");
}

}  // namespace
}  // namespace shoal
