#include "shoal/score/words.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <iterator>
#include <sstream>

#include "shoal/score/dates.h"
#include "support/errors.h"
#include "support/files.h"

namespace shoal::score {
namespace {

using Words = std::vector<std::string>;

TEST(Words, EveryPublishedStopWordIsDropped) {
  SKIP_WITHOUT_SHARED_DATA();
  std::istringstream file(read_file(test::shared_data() / "stop_words.txt"));
  const Words published(std::istream_iterator<std::string>(file), {});
  ASSERT_FALSE(published.empty());
  for (const std::string& word : published) EXPECT_EQ(lenient_words(word + " zebra"), Words{"zebra"}) << word;
}

TEST(Words, StopWordsGoOnlyFromTheEnds) {
  EXPECT_EQ(lenient_words("you foo you bar you"), (Words{"foo", "you", "bar"}));
  EXPECT_EQ(lenient_words("New-York, NY!"), (Words{"newyork", "ny"}));
  EXPECT_EQ(lenient_words(" ÉCOLE\u00a0\t— Ωmega "), (Words{"école", "—", "ωmega"}));
  EXPECT_EQ(lenient_words("On, and off."), Words());
  EXPECT_EQ(lenient_words(""), Words());
}

TEST(Words, SqueezingKeepsOtherPunctuation) { EXPECT_EQ(squeezed("A b,./-_*?+^'c'!\t"), "ab\"c\"!\t"); }

TEST(Dates, OneDateInManyForms) {
  for (const char* text : {"April 2, 2024", "4/2/24", "04-02-2024", "2024-04-02", "2024/4/2", "20240402",
                           "2 Apr 2024", "2-APR-24", "Tuesday, the 2nd of April 2024",
                           "Apr. 2nd, 2024 at 3pm", "2024-04-02T15:00:00.5-07:00"}) {
    EXPECT_TRUE(same_date(text, "4/2/2024")) << text;
    EXPECT_FALSE(same_date(text, "2/4/2024")) << text;
  }
  EXPECT_TRUE(same_date("13/4/2024", "April 13, 2024"));
  EXPECT_TRUE(same_date("Sept 3", "9/3"));
  EXPECT_TRUE(same_date("May 2024", "5/2024"));
  EXPECT_TRUE(same_date("1/2/99 3:30 p.m.", "1999-01-02 15:30:00Z"));
}

TEST(Dates, OtherDatesAndOtherText) {
  EXPECT_FALSE(same_date("April 2", "4/2/2024"));
  EXPECT_FALSE(same_date("4/2/2024 3pm", "4/2/2024 3:00"));
  for (const char* text : {"", "tomorrow", "2/30/2024", "2/29/2023", "13/13/2024", "0/1/2024", "1/2/3/4",
                           "2024", "April May", "4/258/2024", "99999999999999999999"}) {
    EXPECT_FALSE(same_date(text, text)) << text;
  }
}

}  // namespace
}  // namespace shoal::score
