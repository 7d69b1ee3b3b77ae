// A job's ranks, as their leader holds them. The leader is rank 0, and need not be in the mesh.
#pragma once

#include <thread>

#include "shoal/runtime/deployment.h"
#include "shoal/runtime/rank_job.h"
#include "shoal/runtime/weight_transfer.h"

namespace shoal {

class RankGroup {
 public:
  // The set-up has been fitted. Returns once every rank has loaded its part. Any call may throw RankLost.
  RankGroup(JobSetup setup, const JobWeights& weights, Deployment& deployment,
            FileSystem& files = real_file_system());
  // Tells the followers that the job has ended, or if an exception is ending it, that the leader has failed.
  ~RankGroup();
  RankGroup(const RankGroup&) = delete;
  RankGroup& operator=(const RankGroup&) = delete;

  const JobSetup& setup() const { return setup_; }
  const std::shared_ptr<Links>& links() const { return links_; }
  // The mesh's ranks but the leader.
  const std::vector<int>& followers() const { return followers_; }
  // Null if the leader only directs.
  RankJob* own_job() { return own_job_ ? &*own_job_ : nullptr; }

  // Present if the leader's backend drives XLA's devices.
  std::optional<Backend::Compilation> compilation() const {
    return own_job_ ? own_job_->backend->compilation() : std::nullopt;
  }

  // Whether the next step can be started before the last one's record is read.
  bool runs_ahead() const { return followers_.empty() && compilation(); }

  void tell_followers(const Message& command) const;

  // Those that the weights were given from, and that the leader's own are mapped from.
  WatchedFiles& weight_files() { return weight_files_; }
  // For when the ranks have found that their weights changed. Throws FileChanged.
  [[noreturn]] void fail_for_changed_weights() const;

 private:
  void start(const JobWeights& weights, Deployment& deployment, FileSystem& files);
  void dismiss(bool has_failed);

  JobSetup setup_;
  std::shared_ptr<Links> links_;
  std::vector<int> followers_;
  WatchedFiles weight_files_;
  std::vector<std::thread> threads_;  // the ranks that are threads, and those that serve weights
  std::optional<RankJob> own_job_;
  int exceptions_at_start_ = std::uncaught_exceptions();
};

}  // namespace shoal
