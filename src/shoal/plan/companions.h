// What a rehearsal of training or scoring runs beside the model's own passes: a frozen model, and decoding.
#pragma once

#include "shoal/backends/shape/shape_backend.h"
#include "shoal/plan/job_shape.h"

namespace shoal::plan {

// Work that a step does so many times.
struct RepeatedWork {
  std::vector<Work> work;
  double times = 0;
};

class Companions {
 public:
  // Loads the job's frozen model, if it has one. The shard must be loaded.
  Companions(const JobShape& job, ShapeBackend& backend, ModelShard& shard);

  // Null unless it is that.
  ModelShard* teacher();
  // A forward pass of the reference, if there is one.
  void run_reference(std::span<const Example> examples);

  struct Decoding {
    uint64_t cache_bytes = 0;
    uint64_t step_bytes = 0;         // resident beyond the weights and the cache
    std::vector<RepeatedWork> work;  // of this rank's share of a step's rollouts
  };
  // To be called before any pass has run. Nothing unless the job answers.
  Decoding decode(int64_t answers);

 private:
  const JobShape& job_;
  ShapeBackend& backend_;
  ModelShard& shard_;
  std::optional<FrozenShard> frozen_;
};

}  // namespace shoal::plan
