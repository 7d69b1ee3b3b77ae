#include "shoal/comm/group.h"

#include <gtest/gtest.h>

#include <future>

#include "shoal/comm/wire.h"

namespace shoal::test {
namespace {

TEST(Links, KeepTheOrderOfEachChannel) {
  const auto links = link_threads(2);
  links[0]->send(1, Channel::control, "first");
  links[0]->send(1, Channel::stages, "aside");
  links[0]->send(1, Channel::control, "second");
  EXPECT_EQ(links[1]->receive(0, Channel::stages), "aside");
  EXPECT_EQ(links[1]->receive(0, Channel::control), "first");
  EXPECT_EQ(links[1]->receive(0, Channel::control), "second");
}

TEST(Links, AFailedRankWakesTheOthersWithItsName) {
  const auto links = link_threads(3, true);
  auto waiting = std::async(std::launch::async, [&] { links[0]->receive(1, Channel::compute); });
  links[2]->abandon("rank 2 has no memory");
  try {
    waiting.get();
    ADD_FAILURE() << "the wait ended without an error";
  } catch (const RankLost& lost) {
    EXPECT_EQ(lost.rank(), 2);
    EXPECT_STREQ(lost.what(), "rank 2 has no memory");
  }
  EXPECT_THROW(links[1]->send(0, Channel::compute, ""), RankLost);
}

TEST(Group, GathersInTheOrderOfItsMembers) {
  const auto links = link_threads(4);
  const std::vector<int> members = {3, 0, 2};
  std::vector<std::future<std::vector<Message>>> results;
  results.reserve(members.size());
  for (const int rank : members) {
    results.push_back(std::async(std::launch::async, [&, rank] {
      return Group(links[rank], members, rank, Channel::compute).all_gather(std::to_string(rank));
    }));
  }
  for (auto& result : results) EXPECT_EQ(result.get(), (std::vector<Message>{"3", "0", "2"}));
  EXPECT_EQ(Group().all_gather("alone"), std::vector<Message>{"alone"});
}

TEST(Wire, ReadsWhatWasWrittenAndNoMore) {
  const Message message = WireWriter().put(2.5).put("text").put(std::vector<int32_t>{7, -1}).take();
  WireReader reader(message);
  EXPECT_EQ(reader.get<double>(), 2.5);
  EXPECT_EQ(reader.bytes(), "text");
  EXPECT_EQ(reader.list<int32_t>(), (std::vector<int32_t>{7, -1}));
  EXPECT_THROW(reader.get<char>(), Error);
}

}  // namespace
}  // namespace shoal::test
