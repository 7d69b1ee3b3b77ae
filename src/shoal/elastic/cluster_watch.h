// Keeps a view of the cluster up to date, without taking part in it.
#pragma once

#include <mutex>
#include <thread>

#include "shoal/cluster/roster.h"
#include "shoal/elastic/cluster_view.h"
#include "shoal/recipe/recipe.h"

namespace shoal::cluster {

class ClusterWatch {
 public:
  // Throws InputError for a key or peers that cannot be used. With `peer_wait` it first waits for nodes, and
  // throws, as list_nodes does. From then on, faults are part of the view.
  ClusterWatch(const Recipe& recipe, Reporter& reporter);

  // As ClusterView::to_json. Any thread may ask, and none waits for a node.
  std::string view() const;

 private:
  void use_secret(std::string secret);
  void look();

  Reporter& reporter_;
  PeerList peers_;
  bool follows_stored_key_;
  std::string secret_;
  std::optional<Network> network_;
  std::optional<Roster> roster_;
  std::set<std::string> warned_of_;

  mutable std::mutex mutex_;
  ClusterView view_;
  std::jthread thread_;
};

}  // namespace shoal::cluster
