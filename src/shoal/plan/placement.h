// Placing a job on unlike machines: the cost model's figures for any part of the layers on any of them, and
// the best arrangement by those.
#pragma once

#include "shoal/plan/arrangement.h"
#include "shoal/plan/fitting.h"

namespace shoal::plan {

class StageCosts;
struct LayerSamples;

struct ClusterPlacement {
  size_t way = 0;  // which of the job's workloads
  // One; or with prefill apart, that for decoding and then that for prefill. None if nothing fits.
  std::vector<Arrangement> arrangements;
  bool fits = false;  // a --layer-split is arranged even if it does not
  std::string why;
  uint64_t bytes_alone = 0;  // what one machine would need
};

// Rank 0 is the first machine, which the mesh may leave out; the others have their numbers in the parts'
// order.
Layout layout_of(const Arrangement& arrangement);

// The ways to do a job, each in less memory than the one before, as far as its choices are open: training
// recomputes and offloads more and more, and serving has a smaller and smaller cache.
class JobWays {
 public:
  // What serving is to be fastest at.
  enum class Aim : uint8_t { one_stream, full_batch, full_batch_with_replicas };

  JobWays(JobShape job, OpenChoices open, Aim aim);

  std::vector<Workload> workloads(const std::vector<Candidate>& machines) const;
  // The job with the way's choices. Its cache has grown into the memory that every machine has to spare.
  JobShape placed(const ClusterPlacement& placement, const std::vector<Candidate>& machines) const;
  // Of a step of the workloads.
  int64_t step_tokens(const ClusterPlacement& placement) const;

 private:
  void add_training_ways(OpenChoices open, const LayerSamples& samples);
  void add_inference_ways(Aim aim, const LayerSamples& samples);

  JobShape job_;
  Workload outline_;
  bool is_micro_batch_open_ = false;
  std::vector<std::shared_ptr<StageCosts>> ways_;
};

// A later way is taken where it is clearly faster, as when it saves a slow machine from being needed.
ClusterPlacement fastest_way(const std::vector<Candidate>& machines, const std::vector<Workload>& ways,
                             const Demands& demands);

// With prefill on the named machines and decoding on the others, each side by speed.
ClusterPlacement with_prefill_apart(const std::vector<Candidate>& machines, const std::vector<Workload>& ways,
                                    const std::vector<std::string>& prefill_ids);

}  // namespace shoal::plan
