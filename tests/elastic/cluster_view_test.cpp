#include "shoal/elastic/cluster_view.h"

#include <gtest/gtest.h>

#include "shoal/plan/machine.h"

namespace shoal::cluster {
namespace {

Member node_that_heard(const std::string& id, const std::string& news) {
  plan::Machine rates;
  rates.operations.fill(1e9);
  rates.memory_rate = 1e9;
  Member node{{.id = id}, dump_json(rates.to_json()), {{id}, {1e-3, 1e6}}};
  node.status.news = news;
  return node;
}

Json training_news(int64_t step, const Json& loss, const std::string& job = "a") {
  return {{"id", job}, {"machine", {{"id", "desk"}}}, {"task", "train m"}, {"step", step}, {"loss", loss}};
}

class ClusterViewTest : public ::testing::Test {
 protected:
  // Nodes a, b and so on have heard these.
  Json jobs_after(const std::vector<Json>& news) {
    Attendance attendance;
    for (const Json& one : news) {
      const std::string id(1, static_cast<char>('a' + attendance.members.size()));
      attendance.members.push_back(node_that_heard(id, one.is_null() ? "" : dump_json(one)));
    }
    view_.update(attendance);
    return view_.to_json()["jobs"];
  }

  ClusterView view_;
};

TEST_F(ClusterViewTest, TheCurveHasEachStepOnceAndNoneThatWasUndone) {
  jobs_after({training_news(1, 4.0), training_news(2, 3.0)});
  jobs_after({training_news(2, 3.0), training_news(2, 3.0)});
  jobs_after({training_news(4, nullptr)});
  EXPECT_EQ(jobs_after({training_news(9, 2.0)})[0]["curve"], Json::parse("[[2, 3], [9, 2]]"));
  EXPECT_EQ(jobs_after({training_news(5, 2.5)})[0]["curve"], Json::parse("[[2, 3], [5, 2.5]]"));
}

TEST_F(ClusterViewTest, ALongCurveStaysShortAndEven) {
  for (int step = 1; step < 1500; ++step)
    view_.update({{node_that_heard("a", dump_json(training_news(step, 1)))}});
  const Json curve = jobs_after({training_news(1500, 0.5)})[0]["curve"];
  EXPECT_LE(curve.size(), 400);
  EXPECT_EQ(curve.front()[0], 1);
  EXPECT_EQ(curve.back(), Json::parse("[1500, 0.5]"));
  EXPECT_NEAR(curve[curve.size() / 2][0].get<double>(), 750, 200);
}

TEST_F(ClusterViewTest, TwoJobsOfOneLeaderStayApartAndAnEndedOneIsKeptForItsResume) {
  const Json both = jobs_after({training_news(1, 4.0, "a"), training_news(7, 2.0, "b")});
  ASSERT_EQ(both.size(), 2);
  Json jobs;
  for (int step = 8; step < 12; ++step) jobs = jobs_after({nullptr, training_news(step, 2.0, "b")});
  EXPECT_EQ(jobs[0]["running"], false);
  EXPECT_EQ(jobs[1]["running"], true);
  jobs = jobs_after({training_news(2, 3.0, "c"), training_news(12, 2.0, "b")});
  ASSERT_EQ(jobs.size(), 2);
  EXPECT_EQ(jobs[0]["curve"], Json::parse("[[1, 4], [2, 3]]"));
}

TEST_F(ClusterViewTest, AJobRunsForAsLongAsANodeWorksForIt) {
  jobs_after({training_news(1, 4.0)});
  Member worker = node_that_heard("a", "");
  worker.status.duty = Duty{"desk", "train m"};
  for (int look = 0; look < 9; ++look) view_.update({{worker}});
  EXPECT_EQ(view_.to_json()["jobs"][0]["running"], true);
  worker.status.news = dump_json(training_news(1, 4.0, "the next"));
  for (int look = 0; look < 9; ++look) view_.update({{worker}});
  EXPECT_EQ(view_.to_json()["jobs"][0]["running"], false);
  EXPECT_EQ(view_.to_json()["nodes"][0]["job"], "the next");
}

TEST_F(ClusterViewTest, NewsOfAnyShapeIsSafe) {
  for (const std::string& text : {std::string("{"), std::string("[]"), std::string(R"({"machine": 3})"),
                                  std::string(R"({"machine": {"id": []}})"), std::string(100'000, '[')}) {
    view_.update({{node_that_heard("a", text)}});
    EXPECT_EQ(view_.to_json()["nodes"].size(), 1);
    EXPECT_TRUE(view_.to_json()["jobs"].empty());
  }
  Json news = Json::parse(R"({"machine": {"layers": [5, 1], "load": "high", "links": [3, {"to": "b"}, {}]},
                              "task": {}, "step": 1.5, "steps": -1, "loss": 1e300, "seconds_left": [1]})");
  news["machine"]["id"] = std::string(10'000, 'x');
  Json job = jobs_after({news})[0];
  for (const char* key : {"task", "state", "step", "steps", "loss", "seconds_left"})
    EXPECT_TRUE(job.at(key).is_null()) << key;
  EXPECT_TRUE(job["machine"]["layers"].is_null() && job["machine"]["load"].is_null());
  EXPECT_EQ(job["machine"]["links"].size(), 1);
  EXPECT_LT(job["machine"]["id"].get<std::string>().size(), 400);
}

TEST_F(ClusterViewTest, ANodeThatGoesOrCannotBeReadIsAbsent) {
  jobs_after({nullptr, nullptr, nullptr});
  Member garbled = node_that_heard("b", "");
  garbled.figures = "fast";
  view_.update({{node_that_heard("a", ""), garbled}});
  const Json absent = view_.to_json()["absent"];
  ASSERT_EQ(absent.size(), 2);
  EXPECT_EQ(absent[0]["id"], "b");
  EXPECT_EQ(absent[1], Json::parse(R"({"address": "c:7447", "why": "it stopped answering", "id": "c"})"));
  jobs_after({nullptr, nullptr, nullptr});
  EXPECT_TRUE(view_.to_json()["absent"].empty());
}

}  // namespace
}  // namespace shoal::cluster
