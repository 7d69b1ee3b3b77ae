#include "shoal/base/text_file.h"

#include "support/errors.h"
#include "support/files.h"

namespace shoal {
namespace {

TEST(ReadTextFile, GivesTheSameTextHoweverItWasSaved) {
  using namespace std::string_view_literals;
  const test::TempDir folder;
  for (const std::string_view bytes :
       {"é\nz"sv, "\ufeffé\r\nz"sv, "é\rz"sv, "\xff\xfe\xe9\0\r\0\n\0z\0"sv, "\xfe\xff\0\xe9\0\n\0z"sv,
        "\xff\xfe\0\0\xe9\0\0\0\n\0\0\0z\0\0\0"sv}) {
    EXPECT_EQ(read_text_file(folder.write("t", bytes)), "é\nz");
  }
}

TEST(ReadTextFile, NamesTheLineThatIsNotUtf8) {
  const test::TempDir folder;
  EXPECT_INPUT_ERROR(read_text_file(folder.write("t", "a\r\ncaf\xe9\n")), "t:2: the text is not valid UTF-8");
  EXPECT_INPUT_ERROR(read_text_file(folder.write("t", std::string_view("a\0\n\0", 4))), "t:1:");
}

}  // namespace
}  // namespace shoal
