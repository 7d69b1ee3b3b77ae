// One rank's part of a job, the leader's or a follower's: its backend, its shard, and its trainer.
#pragma once

#include "shoal/backends/cpu/cpu_backend.h"
#include "shoal/base/memory.h"
#include "shoal/base/watched_file.h"
#include "shoal/eval/evaluator.h"
#include "shoal/runtime/job_setup.h"

namespace shoal {

// What a rank has on its own machine.
struct RankResources {
  int threads = 1;
  WeightReader reader;          // a follower without one asks the leader
  FileSystem* files = nullptr;  // without one it neither reads the leader's files nor writes checkpoints
  std::optional<Path> offload_folder;  // by default the recipe's, if the rank has files and that exists
  std::function<uint64_t()> spare_memory = available_memory;  // for a copy of its state while that is saved
  StepExtensionMaker extend;
  OperationWatcher watch;
  std::function<bool()> runs_apart;  // as in XlaOptions
  Reporter* reporter = nullptr;      // for what a follower's devices have to say
};

enum class Predictor : uint8_t {
  model,
  reference,
  model_against_teacher,
};

// The adapters that a serving job is to have from now on.
struct AdapterChange {
  std::vector<AdapterOutline> outlines;  // by number; an empty one keeps its place free
  NamedTensors values;                   // of those that are new
};

// If the rank fails, abandon its links before destroying this: its backend may be waiting on them.
struct RankJob {
  // Loads the rank's weights. No other rank is waited for.
  RankJob(const JobSetup& setup, int rank, const std::shared_ptr<Links>& links,
          const RankResources& resources);

  // Every rank of the mesh must call it, and all get the same answer.
  bool have_weights_changed() const;
  // As shoal::predict, but nothing if they have.
  std::optional<Predictions> predict(Predictor predictor, std::span<const Example> examples,
                                     std::optional<int64_t> micro_batch);

  // After a loss: the step whose state this rank holds, if that is also its replicas'.
  std::optional<StepRecord> step_held() const;

  void adapt(const AdapterChange& change, const JobSetup& setup);

  WatchedFiles weight_files;  // that its weights are mapped from
  std::unique_ptr<Backend> backend;
  std::unique_ptr<Model> model;
  ModelShard shard;
  TrainerSettings settings;
  std::optional<FrozenShard> frozen;
  std::optional<Trainer> trainer;  // in training
};

}  // namespace shoal
