// A machine that is lent to a cluster. It works for one job at a time.
#pragma once

#include <list>

#include "shoal/cluster/discovery.h"
#include "shoal/cluster/network.h"
#include "shoal/cluster/node_links.h"
#include "shoal/cluster/node_status.h"

namespace shoal::cluster {

// What is left of a job that broke off, and that its leader may yet want.
struct Remains {
  int64_t step = 0;
  std::function<void(const std::shared_ptr<Links>&)> hand_over;
};

struct NodeOptions {
  std::string id;  // empty for the host's name
  Address listen{"0.0.0.0"};
  bool is_announced = true;
  int cores = 1;
  std::string device = "cpu";
  std::function<uint64_t()> memory = [] { return usable_memory({}); };  // for NodeStatus

  // Times this machine; the result is passed on unread.
  std::function<std::string()> measure;
  // Does a rank's part in a job. If it throws, the leader is told, and any remains are kept for a while.
  std::function<void(const std::shared_ptr<Links>&, std::optional<Remains>&)> follow;
};

class Node {
 public:
  // Listens at once. Throws InputError if it cannot.
  Node(const Network& network, NodeOptions options, Reporter& reporter);
  ~Node();

  const std::string& id() const { return self_.id; }
  // With the port that was chosen, if 0 was asked for.
  const Address& address() const { return options_.listen; }

  // Returns once `stop` is set, and its job, if any, has been handed over or told.
  void run(const std::atomic<bool>& stop);

 private:
  struct Job {
    std::string id;
    std::string leader_instance;
    Duty duty;
    std::shared_ptr<NodeLinks> links;
    bool collects = false;  // what is kept of another
  };

  struct Kept {
    std::string job;
    std::string leader_instance;
    Remains remains;
    Stopwatch age;  // since that leader was last heard
  };

  bool can_stop();
  void hear_news(const Json& message);
  void take_call(std::unique_ptr<Connection> connection);
  void answer_survey(Connection& connection);
  Json time_link_to(const NodeStatus& other) const;
  void work(std::unique_ptr<Connection> leader, const Json& greeting);
  std::shared_ptr<NodeLinks> begin_job(const Json& greeting);
  void link_up(NodeLinks& links, const Json& greeting);
  std::optional<Kept> take_kept();
  void accept_link(std::unique_ptr<Connection> connection, const Json& greeting);
  NodeStatus status();
  std::string figures();

  const Network& network_;
  NodeOptions options_;
  Reporter& reporter_;
  NodeStatus self_;
  std::unique_ptr<RpcListener> listener_;
  std::optional<Announcer> announcer_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<Job> job_;
  std::optional<Kept> kept_;
  bool is_stopping_ = false;
  LoadMeter load_;

  std::mutex news_mutex_;  // taken under the links' own
  std::string news_;
  Stopwatch news_age_;

  std::mutex measuring_;
  std::string figures_;
  std::chrono::steady_clock::time_point measured_;

  std::list<std::future<void>> calls_;
};

}  // namespace shoal::cluster
