// The machines of one job, which come and go while it runs.
#pragma once

#include "shoal/elastic/machines.h"
#include "shoal/parallel/layout.h"
#include "shoal/plan/arrangement.h"

namespace shoal::cluster {

// The ways in which a job can be done on these machines, of which the first is this one. Each way takes less
// memory than the one before. It is also called on a thread of the cluster's, for as long as that lives.
using WaysOf = std::function<std::vector<plan::Workload>(const std::vector<Member>&)>;

struct ClusterPlan {
  std::vector<Member> machines;
  size_t way = 0;
  // One; or with --prefill-nodes, that for decoding and then that for prefill. None if nothing fits.
  std::vector<plan::Arrangement> arrangements;
  bool fits = false;  // a --layer-split is arranged even if it does not
  std::string why;
  uint64_t bytes_alone = 0;  // what one machine would need

  // Rank 0 is this machine, which the mesh may leave out; the others have their numbers in the parts' order.
  Layout layout(size_t arrangement) const;
};

struct Assembly {
  ClusterPlan plan;
  std::vector<std::shared_ptr<Links>> links;  // for each arrangement, to ranks that wait for their set-up
};

// Thrown when the job is told to stop while the cluster is waiting for a node.
class WaitStopped : public Error {
 public:
  using Error::Error;
};

class Cluster {
 public:
  Cluster(const Recipe& recipe, std::string_view command, Reporter& reporter);
  ~Cluster();

  void stop_waiting_on(const std::atomic<bool>& stop) { stop_ = &stop; }

  // Waits for the listed peers, and arranges the job without starting anything.
  ClusterPlan first_plan(const WaysOf& ways);

  // The first call throws InputError if the job does not fit. Later ones, for which the links before must
  // have been let go, wait until it does. A node that keeps failing without dying is rested for longer each
  // time.
  Assembly assemble(const WaysOf& ways);

  // Any thread may call these three. Whether the last assembly has lost a machine:
  bool has_lost() const { return has_lost_; }
  // Whether a node has come that assemble() would put to good use.
  bool has_better() const { return has_better_; }
  // As list_nodes gives it, with this machine first, and a "state" that says what the job is doing.
  Json picture() const;

 private:
  using Clock = std::chrono::steady_clock;

  struct Failures {
    int count = 0;
    Clock::time_point rests_until;
  };

  Attendance look(const std::set<std::string>& in_use = {});
  bool is_available(const Member& member);
  ClusterPlan arrange(const Attendance& attendance, const WaysOf& ways);
  ClusterPlan choose(const ClusterPlan& open, const std::vector<plan::Candidate>& candidates,
                     const std::vector<plan::Workload>& ways) const;
  LinkSpeed link_between(const Member& caller, const Member& called);
  std::string missing_name(const std::vector<Member>& machines) const;
  ClusterPlan fitting_first_plan(const WaysOf& ways);
  ClusterPlan wait_for_plan(const WaysOf& ways);
  void enlist_for(const ClusterPlan& plan, const plan::Arrangement& arrangement);
  void note_loss(const std::string& instance, const RankLost& lost);
  void watch(const std::stop_token& stop, const WaysOf& ways, const ClusterPlan& plan);
  void show(const std::vector<Member>& machines, std::string state);
  void check_stop() const;

  Recipe recipe_;
  std::string task_;
  Reporter& reporter_;
  std::atomic<const std::atomic<bool>*> stop_ = nullptr;
  plan::Demands demands_;
  PeerList peers_;
  Member self_;
  Network network_;
  Roster roster_;
  bool has_begun_ = false;
  std::map<std::string, Duty> duties_;  // by instance, as are the next three
  std::set<std::string> ever_enlisted_;
  std::map<std::pair<std::string, std::string>, LinkSpeed> node_links_;  // timed since the last loss

  mutable std::mutex mutex_;
  std::map<std::string, Failures> failures_;
  std::vector<Member> shown_;
  std::string state_;

  std::atomic<bool> has_lost_ = false;
  std::atomic<bool> has_better_ = false;
  std::vector<std::shared_ptr<Links>> links_;
  std::jthread watcher_;
};

}  // namespace shoal::cluster
