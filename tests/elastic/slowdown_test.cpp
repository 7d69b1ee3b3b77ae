#include "shoal/elastic/slowdown.h"

#include <gtest/gtest.h>

namespace shoal::cluster {
namespace {

// How many of these steps are reported, after twenty of 0.1 s.
int reports_of(int steps, const std::function<double(int)>& seconds_of) {
  SlowdownWatch watch;
  int reports = 0;
  for (int step = -20; step < steps; ++step)
    reports += watch.note_step(0, 1, step < 0 ? 0.1 : seconds_of(step)) ? 1 : 0;
  return reports;
}

TEST(SlowdownWatch, AFewQuickStepsDoNotHideASlowdown) {
  EXPECT_EQ(reports_of(20, [](int step) { return step % 4 == 0 ? 0.1 : 1; }), 1);
}

TEST(SlowdownWatch, APauseOrALittleNoiseIsNone) {
  EXPECT_EQ(reports_of(500, [](int step) { return step == 7 ? 60 : step % 2 == 0 ? 0.1 : 0.2; }), 0);
}

TEST(SlowdownWatch, EachReportDoublesTheWait) {
  EXPECT_EQ(reports_of(80, [](int) { return 1; }), 3);
}

}  // namespace
}  // namespace shoal::cluster
