// Nodes in this process, on loopback and unannounced.
#include "shoal/cluster/node.h"

#include <gtest/gtest.h>

#include "shoal/base/json.h"
#include "shoal/cluster/roster.h"
#include "shoal/comm/group.h"
#include "support/errors.h"

namespace shoal::cluster {
namespace {

using Follow = std::function<void(const std::shared_ptr<Links>&)>;

std::string made_key(char digit) { return "shoal-" + std::string(48, digit); }

class RunningNode {
 public:
  RunningNode(const Network& network, const std::string& id, const Follow& follow)
      : node_(network,
              {id,
               {"127.0.0.1", 0},
               false,
               3,
               "cpu",
               [] { return 1000; },
               [id] { return "of " + id; },
               [follow](const auto& links, auto& /*remains*/) { follow(links); }},
              silence_),
        thread_([this] { node_.run(stop_); }) {}
  ~RunningNode() { stop_ = true; }

  const Address& address() const { return node_.address(); }

 private:
  Reporter silence_;
  Node node_;
  std::atomic<bool> stop_ = false;
  std::jthread thread_;
};

class NodeTest : public ::testing::Test {
 protected:
  void SetUp() override {
    try {
      network_ = std::make_unique<Network>(made_key('1'));
    } catch (const InputError& error) {
      GTEST_SKIP() << error.what();
    }
  }

  void add(const std::string& id, const Follow& follow = {}) {
    peers_.addresses.push_back(nodes_.emplace_back(*network_, id, follow).address());
  }
  Attendance look() { return Roster(*network_, peers_, self_).look(); }
  std::shared_ptr<NodeLinks> enlist_all(const NodeStatus& leader) {
    const std::vector<Member> members = look().members;
    // Only the first two nodes have a connection of their own.
    std::vector<Duty> duties(members.size(), {leader.id, "test", 2, 5});
    for (size_t i = 0; i < 2 && members.size() > 1; ++i) duties[i].links[members[1 - i].status.id] = {};
    return enlist(*network_, leader, {"job of " + leader.id, members, duties});
  }

  std::unique_ptr<Network> network_;
  std::list<RunningNode> nodes_;
  PeerList peers_;
  NodeStatus self_ = NodeStatus::of_this_process("leader", 1);
};

void wait_for_the_end(const std::shared_ptr<Links>& links) { links->receive(0, Channel::control); }

TEST_F(NodeTest, NodesAreListedOnceEachUnderIdsOfTheirOwn) {
  add("desk");
  add("desk");
  peers_.addresses.push_back(peers_.addresses.front());
  const Attendance attendance = look();
  ASSERT_EQ(attendance.members.size(), 2);
  EXPECT_TRUE(attendance.absentees.empty());
  const Member& second = attendance.members[1];
  EXPECT_EQ(second.status.id, "desk-2");
  EXPECT_EQ(second.status.cores, 3);
  EXPECT_EQ(second.status.memory, 1000);
  EXPECT_EQ(second.figures, "of desk");
  EXPECT_EQ(second.route.address, nodes_.back().address());
  EXPECT_GT(second.route.speed.bytes_per_second, 0);
}

TEST_F(NodeTest, AnotherKeyIsRefused) {
  add("desk");
  const Network stranger(made_key('2'));
  const Attendance attendance = Roster(stranger, peers_, self_).look();
  EXPECT_TRUE(attendance.members.empty());
  ASSERT_EQ(attendance.absentees.size(), 1);
  EXPECT_EQ(attendance.absentees[0].why, Connection::kWrongKey);
  EXPECT_TRUE(attendance.absentees[0].is_refusal);
}

TEST_F(NodeTest, ACallerThatTrustsTheNodeStillNeedsTheKey) {
  add("desk");
  TlsIdentity identity = ClusterKey(made_key('2')).tls_identity();
  identity.authority = network_->key().tls_identity().authority;
  const std::unique_ptr<Rpc> rpc = open_rpc(identity);
  Connection connection(rpc->dial(nodes_.front().address().text()), 60);
  connection.say({{"purpose", "survey"}, {"version", cluster_version()}});
  EXPECT_THROW(connection.hear(), ConnectionLost);
}

TEST_F(NodeTest, AnotherVersionIsRefused) {
  add("desk");
  Connection connection(network_->rpc().dial(nodes_.front().address().text()), 60);
  connection.say({{"purpose", "survey"}, {"version", "0.0.1"}});
  EXPECT_INPUT_ERROR(answer_on(connection), "it runs shoal " + cluster_version());
}

TEST_F(NodeTest, ATakenPortIsRefused) {
  add("desk");
  Reporter silence;
  EXPECT_INPUT_ERROR(Node(*network_, {"other", nodes_.front().address(), false}, silence),
                     "cannot listen on");
}

TEST_F(NodeTest, EveryRankReachesEveryOtherWithMessagesOfAnySize) {
  const auto message_of = [](int rank) {
    Message message(rank * 200'001, 0);
    for (size_t i = 0; i < message.size(); ++i) message[i] = static_cast<char>(i % 251 + rank);
    return message;
  };
  const auto has_all = [&](const std::shared_ptr<Links>& links) {
    const Group all(links, {0, 1, 2, 3}, links->rank(), Channel::compute);
    return all.all_gather(message_of(links->rank())) ==
           std::vector{message_of(0), message_of(1), message_of(2), message_of(3)};
  };
  for (const char* id : {"a", "b", "c"})
    add(id, [has_all](const std::shared_ptr<Links>& links) {
      links->send(0, Channel::control, has_all(links) ? "yes" : "no");
    });
  for (int job = 0; job < 2; ++job) {
    const std::shared_ptr<NodeLinks> links = enlist_all(self_);
    EXPECT_TRUE(has_all(links));
    for (int rank = 1; rank < 4; ++rank) EXPECT_EQ(links->receive(rank, Channel::control), "yes");
  }
}

TEST_F(NodeTest, AFailureIsBlamedOnItsNode) {
  add("a", wait_for_the_end);
  add("b", [](const std::shared_ptr<Links>& links) {
    links->receive(0, Channel::control);
    fail("the disk is full");
  });
  const std::shared_ptr<NodeLinks> links = enlist_all(self_);
  links->send(2, Channel::control, "go");
  EXPECT_ERROR(links->receive(1, Channel::control), "b: the disk is full");
  EXPECT_EQ(links->loss()->rank(), 2);
}

TEST_F(NodeTest, ANodeWorksForOneLeaderAtATime) {
  add("a", wait_for_the_end);
  const NodeStatus rival = NodeStatus::of_this_process("rival", 1);
  {
    const std::shared_ptr<NodeLinks> links = enlist_all(self_);
    EXPECT_EQ(look().members.at(0).status.duty->layers(), "2-4");
    EXPECT_ERROR(enlist_all(rival), "a is busy with a job of leader");
  }
  EXPECT_EQ(enlist_all(rival)->size(), 2);
}

}  // namespace
}  // namespace shoal::cluster
