// A job's links on gRPC: a connection between each two of its machines.
#pragma once

#include <mutex>

#include "shoal/cluster/connection.h"
#include "shoal/comm/links.h"

namespace shoal::cluster {

// A machine that loses another tells the rest whom it lost, so that all name the same one.
class NodeLinks final : public Links {
 public:
  using OnLoss = std::function<void(const RankLost&)>;

  // `ids` has one for each rank. `on_loss` is told at once, on any thread, unless this rank has abandoned
  // them.
  NodeLinks(int rank, std::vector<std::string> ids, OnLoss on_loss = {});
  ~NodeLinks() override;

  // Every peer must be attached before anything is sent to it.
  void attach(int peer, std::unique_ptr<Connection> connection);
  bool is_attached(int peer) const;

  void abandon(const std::string& reason) override;
  // Breaks the links, blaming a peer: "lost ID: WHY".
  void lose(int peer, std::string_view why);

  std::optional<RankLost> loss() const;
  // Whether the leader ended the job of its own accord.
  bool is_dismissed() const { return is_dismissed_; }
  uint64_t bytes_moved() const;

 private:
  void transmit(int peer, Channel channel, Message message) override;
  void spread(const RankLost& cause, bool is_own = false);

  std::vector<std::string> ids_;
  OnLoss on_loss_;
  std::atomic<bool> is_dismissed_ = false;
  mutable std::mutex mutex_;
  std::optional<RankLost> loss_;
  std::vector<std::unique_ptr<Connection>> connections_;
};

}  // namespace shoal::cluster
