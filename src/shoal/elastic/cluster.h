// The deployment whose machines come and go while a job runs.
#pragma once

#include "shoal/elastic/slowdown.h"
#include "shoal/elastic/surveyor.h"
#include "shoal/elastic/survivors.h"
#include "shoal/runtime/deployment.h"

namespace shoal::cluster {

class Cluster final : public Deployment {
 public:
  Cluster(const Recipe& recipe, std::string_view command, Reporter& reporter);

  // Waits for the listed peers, and places the job without starting anything. Throws InputError if the
  // recipe's mesh cannot be had.
  ClusterPlan first_plan(const plan::JobWays& ways);

  RankSupply supply() const override { return {.is_placed = true}; }
  // The first call throws InputError if the job does not fit. Later ones, for which the ranks before must
  // have been let go, wait until it does; but unless it serves, not for a node that keeps failing.
  std::vector<PlacedRanks> place(plan::JobShape& job) override;
  Recruits recruit(const JobSetup& setup, RankResources& leader) override;

  bool has_lost() const override { return has_lost_; }
  bool has_better() const override { return has_better_ && can_start_again_; }
  // As list_nodes gives it, with this machine first, and a "state" that says what the job is doing.
  std::string status() const override;
  std::string outage() const override;

  void note_step(uint64_t kind, double size, double seconds) override;
  void note_progress(const JobProgress& progress) override;
  std::optional<Survivors> find_survivors(int64_t saved_step, std::optional<int64_t> own_step,
                                          double worth_seconds) override;

  void recover_from(const Error& error) const override;
  void stop_waiting_on(const std::atomic<bool>& stop) override { stop_ = &stop; }

 private:
  Attendance look(const std::set<std::string>& in_use = {});
  ClusterPlan fitting_first_plan(const plan::JobShape& job);
  ClusterPlan wait_for_plan();
  // If the job does not fit the machines that answer, says so once, and has that as its outage.
  ClusterPlan assess(const Attendance& attendance);
  void enlist_for(size_t group);
  std::vector<Holder> holders_among(const Attendance& attendance, std::optional<int64_t> own_step) const;
  Survivors collect(const Census& census, const Attendance& attendance);

  void watch(const std::stop_token& stop);
  void look_for_newcomers(std::set<std::string>& considered);
  void show(const std::vector<Member>& machines, std::string state);
  std::string news() const;
  void check_stop() const;

  Recipe recipe_;
  std::string task_;
  Reporter& reporter_;
  std::atomic<const std::atomic<bool>*> stop_ = nullptr;
  NodeHistory history_;
  Surveyor surveyor_;  // the watcher's, while there is one
  SlowdownWatch slowdown_;
  JobKind kind_ = JobKind::train;
  bool has_begun_ = false;
  bool has_slowed_ = false;

  // Of the ranks in use.
  std::optional<plan::JobWays> ways_;
  ClusterPlan plan_;
  std::string job_id_;
  std::map<std::string, Duty> duties_;  // by instance

  mutable std::mutex mutex_;
  std::vector<Member> shown_;
  std::string state_;
  std::string last_loss_;
  std::string outage_;
  std::optional<JobProgress> progress_;

  std::atomic<bool> has_lost_ = false;
  std::atomic<bool> has_better_ = false;
  std::atomic<bool> can_start_again_ = true;
  std::vector<std::shared_ptr<NodeLinks>> links_;  // for each arrangement
  size_t recruited_ = 0;
  std::jthread watcher_;
};

}  // namespace shoal::cluster
