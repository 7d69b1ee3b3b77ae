// The machines that a job could use just now, and the best placement on them.
#pragma once

#include "shoal/elastic/machines.h"
#include "shoal/elastic/node_history.h"
#include "shoal/plan/placement.h"

namespace shoal::cluster {

struct ClusterPlan : plan::ClusterPlacement {
  std::vector<Member> machines;                                 // of which the first is this one
  std::vector<plan::Candidate> candidates;                      // the same, with the links that were timed
  std::vector<std::set<std::pair<size_t, size_t>>> node_links;  // that each arrangement uses
  std::vector<std::string> unavailable;  // why each other node that answered is left out
};

// For one thread at a time. The arguments must outlive it.
class Surveyor {
 public:
  Surveyor(const Recipe& recipe, const NodeHistory& history, Reporter& reporter);

  const Network& network() const { return network_; }
  const Member& self() const { return self_; }
  bool has_listed_peers() const { return peers_.is_given(); }

  // As Roster::look, and without a node that stands for this machine. Nodes are told the news.
  Attendance look(std::string news, const std::set<std::string>& in_use = {});
  // Once a job `has_begun`, going on matters more than how it was asked to be placed.
  ClusterPlan arrange(const Attendance& attendance, const plan::JobWays& ways, bool has_begun);

  bool is_available(const Member& member, bool is_needed = false) const;
  // One that the recipe names and that is not among them, or "".
  std::string missing_name(const std::vector<Member>& machines) const;

  void note_enlisted(const std::string& instance) { ever_enlisted_.insert(instance); }
  void forget_node_links() { node_links_.clear(); }
  void forget_timings();

 private:
  ClusterPlan arrange_among(const Attendance& attendance, const plan::JobWays& ways, bool has_begun,
                            bool are_all_needed);
  plan::ClusterPlacement choose(const ClusterPlan& among, const std::vector<plan::Workload>& ways,
                                bool has_begun) const;
  void time_links(std::vector<std::pair<size_t, size_t>> pairs, ClusterPlan& plan);
  bool is_busy(const NodeStatus& status) const;

  const Recipe& recipe_;
  const NodeHistory& history_;
  plan::Demands demands_;
  PeerList peers_;
  std::function<uint64_t()> own_memory_;
  Member self_;
  LoadMeter load_;
  Network network_;
  Roster roster_;
  std::set<std::string> ever_enlisted_;                                  // by instance, as is the next
  std::map<std::pair<std::string, std::string>, LinkSpeed> node_links_;  // timed since the last loss
};

}  // namespace shoal::cluster
