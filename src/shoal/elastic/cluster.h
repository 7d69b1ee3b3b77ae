// The deployment whose machines come and go while a job runs.
#pragma once

#include "shoal/elastic/machines.h"
#include "shoal/plan/placement.h"
#include "shoal/runtime/deployment.h"

namespace shoal::cluster {

struct ClusterPlan : plan::ClusterPlacement {
  std::vector<Member> machines;  // of which the first is this one
};

class Cluster final : public Deployment {
 public:
  Cluster(const Recipe& recipe, std::string_view command, Reporter& reporter);

  plan::JobWays ways_of(const plan::JobShape& job) const;
  // Waits for the listed peers, and places the job without starting anything.
  ClusterPlan first_plan(const plan::JobWays& ways);

  RankSupply supply() const override { return {.is_placed = true}; }
  // The first call throws InputError if the job does not fit. Later ones, for which the ranks before must
  // have been let go, wait until it does. A node that keeps failing without dying is rested for longer each
  // time.
  std::vector<PlacedRanks> place(plan::JobShape& job) override;
  Recruits recruit(const JobSetup& setup, RankResources& leader) override;

  bool has_lost() const override { return has_lost_; }
  bool has_better() const override { return has_better_ && can_start_again_; }
  // As list_nodes gives it, with this machine first, and a "state" that says what the job is doing.
  std::string status() const override;
  void recover_from(const Error& error) const override;
  void stop_waiting_on(const std::atomic<bool>& stop) override { stop_ = &stop; }

 private:
  using Clock = std::chrono::steady_clock;

  struct Failures {
    int count = 0;
    Clock::time_point rests_until;
    std::optional<uint64_t> memory;  // that it is taken to have, once it has run out
  };

  Attendance look(const std::set<std::string>& in_use = {});
  bool is_available(const Member& member);
  Member with_proven_memory(Member member);
  ClusterPlan arrange(const Attendance& attendance, const plan::JobWays& ways);
  plan::ClusterPlacement choose(const std::vector<Member>& machines,
                                const std::vector<plan::Candidate>& candidates,
                                const std::vector<plan::Workload>& ways) const;
  LinkSpeed link_between(const Member& caller, const Member& called);
  std::string missing_name(const std::vector<Member>& machines) const;
  ClusterPlan fitting_first_plan(const plan::JobWays& ways);
  ClusterPlan wait_for_plan(const plan::JobWays& ways);
  void enlist_for(const ClusterPlan& plan, const plan::Arrangement& arrangement);
  void note_loss(const std::string& instance, uint64_t planned_bytes, const RankLost& lost);
  void watch(const std::stop_token& stop, const plan::JobWays& ways, const ClusterPlan& plan);
  void show(const std::vector<Member>& machines, std::string state);
  void check_stop() const;

  Recipe recipe_;
  std::string task_;
  Reporter& reporter_;
  std::atomic<const std::atomic<bool>*> stop_ = nullptr;
  plan::Demands demands_;
  PeerList peers_;
  std::function<uint64_t()> own_memory_;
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
  std::atomic<bool> can_start_again_ = true;
  std::vector<std::shared_ptr<Links>> links_;  // for each arrangement
  size_t recruited_ = 0;
  std::jthread watcher_;
};

}  // namespace shoal::cluster
