#include "shoal/text/regex.h"

#include <gtest/gtest.h>

#include "support/errors.h"

namespace shoal {
namespace {

TEST(Regex, FindsGroups) {
  using Parts = std::vector<std::string_view>;
  EXPECT_EQ(Regex("a(\\d)|b(\\d)|c").find_all("a1 b2 c"), (Parts{"1", "2", "c"}));
  EXPECT_EQ(Regex("x*").find_all("éx"), (Parts{"", "x"}));
}

TEST(Regex, MatchesWhereItIsAnchored) {
  EXPECT_TRUE(Regex("é", Regex::kIgnoreCase | Regex::kAtStart).matches("École"));
  EXPECT_FALSE(Regex("cole", Regex::kAtStart).matches("École"));
  const Regex whole("|cpu|cpu-4", Regex::kAtStart | Regex::kAtEnd);
  EXPECT_TRUE(whole.matches("cpu-4"));
  EXPECT_TRUE(whole.matches({}));
  EXPECT_FALSE(whole.matches("cpu-48"));
}

TEST(Regex, RefusesBadPatternsAndBadText) {
  EXPECT_INPUT_ERROR(Regex("("), "missing closing parenthesis");
  EXPECT_INPUT_ERROR(Regex("(a+)+$").matches(std::string(60, 'a') + "b"), "limit");
  EXPECT_INPUT_ERROR(Regex(".").find_all("a\xC3"), "not UTF-8");
}

}  // namespace
}  // namespace shoal
