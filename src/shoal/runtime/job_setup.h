// All that a rank must know to build its part of a job. It refers to no file.
#pragma once

#include "shoal/backends/xla/xla_backend.h"
#include "shoal/base/reporter.h"
#include "shoal/infer/mesh/shard_decoder.h"
#include "shoal/loading/model_description.h"
#include "shoal/loading/starting_weights.h"
#include "shoal/nn/lora.h"
#include "shoal/plan/job_kind.h"
#include "shoal/train/trainer.h"

namespace shoal {

struct FrozenSetup {
  std::string config_json;
  FrozenOutline outline;

  ModelConfig config() const;
};

struct JobSetup {
  JobKind kind = JobKind::evaluate;
  Recipe recipe;  // with the job's choices filled in
  std::string config_json;
  std::vector<AdapterOutline> adapters;
  Placement base;  // of the model's own weights; in training, adapters train if these do not
  Layout layout;   // over the ranks
  Layout devices;  // over those that each rank drives, if they are XLA's
  std::vector<std::string> rank_devices;  // by rank, if they are not all the recipe's
  bool are_ranks_threads = false;         // so that they divide one process's devices
  PassSizes passes;                       // on those devices
  std::string target;                     // a card that is only planned for; see cuda_target
  bool has_integers = false;              // among its frozen weights, by --quantize or from their file
  bool resumes = false;                   // the optimiser's state is among the weights to read

  std::optional<FrozenSetup> frozen;
  // If a job that trains or scores also writes answers: the most tokens of one with its prompt.
  int64_t answer_context = 0;
  Reporter* reporter = nullptr;  // the leader's own, for what its devices have to say

  Placement adapter_placement() const { return {base.precision, kind == JobKind::train}; }
};

// As --device names it.
const std::string& device_of(const JobSetup& setup, int rank);
// Of those in the mesh.
int xla_ranks(const JobSetup& setup);

ModelConfig config_of(const JobSetup& setup);
// Declared, with its adapters, and without values.
std::unique_ptr<Model> declare_model(const JobSetup& setup);

// Not yet laid out. Throws InputError, listing the differences, unless a checkpoint's
// names, shapes and types are those of the run.
JobSetup training_setup(const Recipe& recipe, std::string config_json, const StartingWeights& start,
                        const Checkpoint* checkpoint);

// What a checkpoint of the job holds.
std::vector<TensorSpec> training_state_specs(const JobSetup& setup);

// Of a recipe with nothing left open.
TrainerSettings trainer_settings(const Recipe& recipe);

SchedulerOptions scheduler_options(const JobSetup& setup);
// The same, with one pool's share of the requests.
SchedulerOptions pool_options(const JobSetup& setup);
MeshCache mesh_cache_of(const JobSetup& setup);

// Secrets in the recipe are left out.
Message encode_setup(const JobSetup& setup);
JobSetup decode_setup(std::string_view message);

}  // namespace shoal
