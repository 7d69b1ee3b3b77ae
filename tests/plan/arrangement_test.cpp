#include "shoal/plan/arrangement.h"

#include <gtest/gtest.h>

#include "support/errors.h"

namespace shoal::plan {
namespace {

constexpr LinkSpeed kFastLink = {1e-5, 1e10};

// A layer takes 10 bytes, and a second for each example at speed 1.
class ArrangementTest : public ::testing::Test {
 protected:
  ArrangementTest() {
    work_.cost = [this](const Part& part) {
      return PartCost{static_cast<double>(part.layers.count * part.micro_batch) / speeds_[part.machine], 0,
                      static_cast<uint64_t>(10 * part.layers.count)};
    };
  }

  void add(const std::string& id, double speed, uint64_t memory, LinkSpeed link = kFastLink) {
    machines_.push_back({id, memory, link});
    speeds_.push_back(speed);
  }

  // "a:0-3 b:4-11" for stages, and "a*8 b*4" for replicas.
  std::string chosen(std::string_view split = "speed", int64_t replicas = 0) {
    choice_ = choose_arrangement(machines_, work_, {LayerSplit::parse(split), 0, replicas});
    std::string text;
    for (const Part& part : choice_.chosen.value_or(Arrangement()).parts) {
      text += (text.empty() ? "" : " ") + machines_[part.machine].id;
      text += part.has_replicas ? fmt::format("*{}", part.examples)
                                : fmt::format(":{}-{}", part.layers.first, part.layers.end() - 1);
    }
    return text;
  }

  std::vector<Candidate> machines_;
  std::vector<double> speeds_;
  Workload work_{12, 12, {1, 2}, true, 1e3, 0, 1e6};
  ArrangementChoice choice_;
};

TEST_F(ArrangementTest, ReplicasShareTheBatchBySpeed) {
  add("a", 1, 1000);
  add("b", 0.5, 1000);
  EXPECT_EQ(chosen(), "a*8 b*4");
  EXPECT_NEAR(choice_.chosen->seconds, 96, 0.01);
  EXPECT_NE(choice_.why.find("a alone would take 144.0 s"), std::string::npos) << choice_.why;
}

TEST_F(ArrangementTest, StagesAreChosenWhereGradientsAreTooLargeForTheLink) {
  add("a", 1, 1000);
  add("b", 0.5, 1000, {1e-3, 1e4});
  EXPECT_EQ(chosen(), "a:0-7 b:8-11");
}

TEST_F(ArrangementTest, AVerySlowMachineOrLinkIsLeftOut) {
  add("a", 1, 1000);
  add("slow", 0.02, 1000);
  add("far", 1, 1000, {1, 10});
  EXPECT_EQ(chosen(), "a:0-11");
  EXPECT_EQ(chosen("speed", 3), "a*6 slow*1 far*5");
  add("b", 1, 1000);
  machines_[2].node_links[1] = machines_[3].node_links[2] = machines_[2].link;
  EXPECT_EQ(chosen(), "a*6 b*6");
  EXPECT_NE(choice_.why.find("slow, far  left out"), std::string::npos) << choice_.why;
}

TEST_F(ArrangementTest, APoorLinkBetweenNodesIsAvoided) {
  using Pairs = std::set<std::pair<size_t, size_t>>;
  const auto links = [&] { return links_between_nodes(choice_.chosen.value_or(Arrangement()), work_); };
  for (const char* id : {"leader", "a", "b"}) add(id, 1, 1000);
  EXPECT_EQ(chosen(), "leader*4 a*4 b*4");
  EXPECT_EQ(links(), (Pairs{{2, 1}}));
  machines_[2].node_links[1] = {1e-3, 10};
  EXPECT_EQ(chosen(), "b:0-3 leader:4-7 a:8-11");
  EXPECT_EQ(links(), Pairs());
  EXPECT_NE(choice_.why.find("between a and b carries only 10 B"), std::string::npos) << choice_.why;
  work_.bytes_between_ends = 1e6;
  EXPECT_EQ(chosen(), "leader*6 a*6");

  machines_[2].node_links[1] = kNoLink;
  EXPECT_EQ(chosen("a=6,b=6"), "a:0-5 b:6-11");
  EXPECT_FALSE(choice_.chosen.value_or(Arrangement()).fits);
  EXPECT_NE(choice_.why.find("a and b cannot reach each other"), std::string::npos) << choice_.why;
}

TEST_F(ArrangementTest, ASlowMachineIsUsedIfItsMemoryIsNeeded) {
  add("leader", 1, 5);
  add("a", 1, 70);
  add("b", 1, 40);
  EXPECT_EQ(chosen(), "");
  EXPECT_EQ(choice_.why,
            "the job does not fit: one machine would need 120 B, and leader has 5 B, a has 70 B, b has 40 B");
  add("slow", 0.02, 100);
  EXPECT_EQ(chosen(), "a:0-6 b:7-10 slow:11-11");
}

TEST_F(ArrangementTest, LikeMachinesReplicateOneStageAndTalkOnlyToTheirNeighbours) {
  work_.examples = 4;
  for (const uint64_t memory : {80, 40, 80, 40})
    add(fmt::format("m{}", machines_.size()), static_cast<double>(memory), memory);
  const Arrangement found =
      choose_arrangement(machines_, work_, {{}, 2, Demands::kEvery}).chosen.value_or(Arrangement());
  std::string text;
  for (const Part& part : found.parts)
    text += fmt::format("{}:{}*{} ", part.machine, part.layers.count, part.examples);
  EXPECT_EQ(text, "0:8*2 2:8*2 1:4*2 3:4*2 ");
  EXPECT_EQ(links_between_nodes(found, work_), (std::set<std::pair<size_t, size_t>>{{3, 1}, {3, 2}}));
}

TEST_F(ArrangementTest, AFixedNumberOfMachinesAvoidsAPoorLinkToo) {
  add("leader", 1, 0);
  for (const char* id : {"a", "b", "c"}) add(id, 1, 1000);
  machines_[2].node_links[1] = {1e-3, 10};
  EXPECT_EQ(chosen("speed", 2), "b*6 c*6");
}

TEST_F(ArrangementTest, OneStreamStaysOnOneMachineIfItCan) {
  work_.examples = 1;
  work_.micro_batches = {1};
  add("a", 1, 1000);
  add("b", 1.05, 1000);
  EXPECT_EQ(chosen(), "a:0-11");
  add("c", 3, 1000);
  EXPECT_EQ(chosen(), "c:0-11");
  work_.weight_bytes = [](Range layers) { return 1e12 * static_cast<double>(layers.count) / 12; };
  EXPECT_EQ(chosen(), "a:0-11") << "fetching would take longer than the job";
}

TEST_F(ArrangementTest, ASplitByMemoryOrByHandIsObeyed) {
  work_.layers = 32;
  add("desk", 1, 6000);
  add("laptop", 1, 3000);
  add("old", 1, 1000);
  EXPECT_EQ(chosen("memory"), "desk:0-18 laptop:19-27 old:28-31");
  EXPECT_EQ(chosen("old=2,desk=30"), "old:0-1 desk:2-31");
  EXPECT_EQ(chosen("old=2,gone=30"), chosen("speed"));
  EXPECT_INPUT_ERROR(chosen("old=2,desk=2"), "gives out 4 layers, but the model has 32");
}

}  // namespace
}  // namespace shoal::plan
