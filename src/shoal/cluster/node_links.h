// A job's links on gRPC. The leader has a connection to each node, and nodes have one where they exchange
// tensors; what others say to each other, the leader passes on.
#pragma once

#include <mutex>

#include "shoal/cluster/connection.h"
#include "shoal/comm/links.h"

namespace shoal::cluster {

// As the reason of a node that leaves without handing over.
constexpr std::string_view kNodeStopped = "its node was stopped";

// A machine that loses another tells the rest whom it lost, so that all name the same one.
class NodeLinks final : public Links {
 public:
  using OnLoss = std::function<void(const RankLost&)>;
  // What a machine says besides the job's messages. It is called on a connection's thread, and must not wait.
  using OnNotice = std::function<void(int peer, const Json& notice)>;

  // `ids` has one for each rank. `on_loss` is told at once, on any thread, unless this rank has abandoned
  // them.
  NodeLinks(int rank, std::vector<std::string> ids, OnLoss on_loss = {}, OnNotice on_notice = {});
  ~NodeLinks() override;

  // Every connection must be attached before anything is sent.
  void attach(int peer, std::unique_ptr<Connection> connection);
  bool is_attached(int peer) const;

  // From a node to the leader, or from the leader to all nodes.
  void notify(const Json& notice);

  void abandon(const std::string& reason) override;
  // Breaks the links, blaming a peer: "lost ID: WHY".
  void lose(int peer, std::string_view why);

  std::optional<RankLost> loss() const;
  // Whether the leader ended the job of its own accord.
  bool is_dismissed() const { return is_dismissed_; }
  // Whether the leader has said more than what the job is.
  bool has_had_commands() const { return leaders_messages_ > 1; }
  uint64_t bytes_moved() const;

 private:
  void transmit(int peer, Channel channel, Message message) override;
  void count_waiter(int peer, int change) override;
  void take(int peer, int channel, std::string bytes);
  void spread(const RankLost& cause, bool is_own = false);

  std::vector<std::string> ids_;
  OnLoss on_loss_;
  OnNotice on_notice_;
  std::atomic<bool> is_dismissed_ = false;
  std::atomic<int64_t> leaders_messages_ = 0;  // on the control channel
  mutable std::mutex mutex_;
  std::optional<RankLost> loss_;
  std::vector<std::unique_ptr<Connection>> connections_;
};

}  // namespace shoal::cluster
