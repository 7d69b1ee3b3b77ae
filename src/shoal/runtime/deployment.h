// Where a job's ranks and their links come from: threads, a launcher's processes, or a cluster's nodes. What
// a rank computes on is the matter of devices.h.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "shoal/base/error.h"
#include "shoal/parallel/layout.h"

namespace shoal {

class Links;
class ModelShard;
class StepExtension;
struct JobSetup;
struct RankResources;

namespace plan {
class Profile;
struct JobShape;
}  // namespace plan

// What is known of the ranks before a job is laid out. By default they are made as the mesh asks, and share
// this machine.
struct RankSupply {
  int count = 0;  // if they exist already, with this one: the mesh must then have that many
  int hosts = 1;
  int threads = 0;         // of this rank, if it is not to take its share of the recipe's
  bool is_placed = false;  // by Deployment::place, and not by the recipe's mesh and this machine's memory
};

struct PlacedRanks {
  Layout layout;                     // its mesh, stages and batch shares
  std::vector<std::string> devices;  // by rank; one of that kind each
};

struct Recruits {
  std::shared_ptr<Links> links;                // rank 0's, to ranks that are in follow()
  std::vector<std::function<void()>> threads;  // those ranks that this process has yet to start
};

// Ranks that hold, between them, all the trained state after one step: one of each stage.
struct Survivors {
  int64_t step = 0;
  bool include_leader = false;
  // To the others, from 1 on. Each sends its StepRecord, and then saves as in rank_saves.h. Null if there are
  // none.
  std::shared_ptr<Links> links;
};

struct JobProgress {
  int64_t step = 0;
  int64_t steps = 0;
  double loss = 0;
  double seconds_left = 0;
};

// Thrown when a job is told to stop while it has no ranks to go on with.
class WaitStopped : public Error {
 public:
  using Error::Error;
};

class Deployment {
 public:
  virtual ~Deployment() = default;

  virtual RankSupply supply() const { return {}; }

  // Finds machines that hold the job, and makes its open choices for them. Gives each group of ranks that
  // recruit() will then supply: the job's, and then any for prefill alone.
  virtual std::vector<PlacedRanks> place(plan::JobShape& job);

  // `leader` is what this rank would have to itself; it is changed to what it gets.
  virtual Recruits recruit(const JobSetup& setup, RankResources& leader) = 0;

  // Any thread may call these four. Whether a rank is lost, and others can be had by placing the job again:
  virtual bool has_lost() const { return false; }
  // Whether the job should move to other ranks at its next safe point.
  virtual bool has_better() const { return false; }
  // The JSON text of the server's /cluster.
  virtual std::string status() const { return R"({"nodes":[]})"; }

  // Why the job cannot go on just now, if it cannot.
  virtual std::string outage() const { return ""; }

  // Steps of one `kind` should take a time in proportion to their `size`.
  virtual void note_step(uint64_t /*kind*/, double /*size*/, double /*seconds*/) {}
  virtual void note_progress(const JobProgress& /*progress*/) {}

  // After a loss, of a step later than `saved_step`. The leader holds its stage after `own_step`, if that is
  // given. A rank that may only have paused is waited for: `worth_seconds`, or longer while the job could not
  // go on anyway.
  virtual std::optional<Survivors> find_survivors(int64_t /*saved_step*/, std::optional<int64_t> /*own_step*/,
                                                  double /*worth_seconds*/) {
    return std::nullopt;
  }

  // For use in a handler: returns if the job should be placed and tried again, and otherwise throws.
  virtual void recover_from(const Error& /*error*/) const { throw; }
  virtual void stop_waiting_on(const std::atomic<bool>& /*stop*/) {}

  // Watches rank 0, if it is set.
  std::shared_ptr<plan::Profile> profile;
};

// Threads of this process: the only ranks that can run a caller's code, as a StepExtensionMaker.
std::shared_ptr<Deployment> thread_deployment(
    std::function<std::unique_ptr<StepExtension>(ModelShard&)> extend = {});

// What `attempt` returns, once it has run without the loss of a rank that the deployment can replace.
template <class Attempt>
auto with_recovery(const Deployment& deployment, const Attempt& attempt) {
  for (;;) {
    try {
      return attempt();
    } catch (const Error& error) {
      deployment.recover_from(error);
    }
  }
}

}  // namespace shoal
