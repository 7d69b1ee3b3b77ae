// The cost model's figures for any stage of a job. Rehearsing every range of layers would take minutes. So
// each kind of stage is rehearsed with two numbers of layers, and of passes in flight, and the rest follows
// in proportion.
#pragma once

#include "shoal/plan/arrangement.h"
#include "shoal/plan/inference.h"

namespace shoal::plan {

struct LayerSamples {
  std::pair<int64_t, int64_t> counts;
  // If the model repeats a short pattern, only the stage's layers are built. Each one that is left out would
  // have added so much to the program's memory.
  std::optional<uint64_t> bytes_of_unbuilt_layer;
};

LayerSamples layer_samples(const JobShape& job);

// What tells stages apart: where a range starts matters only at the ends.
struct Stage {
  bool is_first = true;
  bool is_last = true;
  int64_t layers = 0;
  int64_t micro_batch = 1;
  int64_t in_flight = 1;
  bool has_replicas = false;

  auto operator<=>(const Stage&) const = default;
};

class StageCosts {
 public:
  // In inference, `aim` is the step that is timed.
  StageCosts(JobShape job, LayerSamples samples, ServingStep ServingCost::* aim = nullptr);

  const JobShape& job() const { return job_; }
  // Of inference.
  int64_t pass_tokens();

  // Without its number of layers.
  Stage kind_of(const Part& part) const;
  // With each of the two sampled numbers of layers.
  using Ends = std::pair<PartCost, PartCost>;
  Ends ends_of(const Stage& kind, const Machine& machine);
  PartCost between(const Ends& ends, int64_t layers) const;
  // By a rehearsal of that very stage.
  uint64_t exact_bytes(const Part& part, const Machine& machine);

 private:
  struct Memory {
    uint64_t on_cpu = 0;
    uint64_t on_device = 0;
  };

  PartCost at(Stage stage, int64_t layers, const Machine& machine);
  Memory memory_of(const Stage& stage);
  MemoryUse rehearse_inference(const JobShape& job, const Stage& stage);
  JobShape job_for(const Stage& stage) const;

  JobShape job_;
  LayerSamples samples_;
  ServingStep ServingCost::* aim_;
  int64_t layers_;
  int64_t pass_tokens_ = 0;
  std::map<Stage, Memory> memory_;
  std::map<Stage, std::function<PartCost(const Machine&)>> times_;
};

}  // namespace shoal::plan
