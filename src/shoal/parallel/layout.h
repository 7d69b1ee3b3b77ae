// How a job is spread over its ranks.
#pragma once

#include "shoal/models/config.h"
#include "shoal/parallel/partition_spec.h"
#include "shoal/parallel/pipeline_schedule.h"

namespace shoal {

// A pattern, as matches_path takes it, for a parameter or for the layer that it is the weight of. The longest
// pattern that matches applies.
using SpecOverrides = std::vector<std::pair<std::string, PartitionSpec>>;

struct Layout {
  Mesh mesh = Mesh::parse("", 1);     // over kMeshAxes
  std::vector<int64_t> stage_layers;  // how many each stage has; by default as balanced_stages gives
  std::vector<double> batch_shares;   // of a step's tokens, along `data`; by default equal
  SpecOverrides specs;
  PipelineSchedule schedule = PipelineSchedule::one_f_one_b;
  bool has_replicas_apart =
      false;  // the mesh is along `data` alone, and its ranks do not sum their gradients
  // Each rank has a CPU or one of XLA's devices, and some have the second. All then cut a batch as a CPU
  // does.
  bool has_mixed_devices = false;
  // `model` splits the outputs of output and down projections, after gathering their inputs, so that no sum
  // is taken in another order than on one rank. Quantised products would round such a difference up.
  bool gathers_inputs = false;
};

// The axes along which ranks take different examples.
const AxisNames& batch_axes();

// Layers for each stage such that the busiest has the least work, the head being the last one's.
std::vector<int64_t> balanced_stages(const ModelConfig& config, int64_t stages);

// With the defaults filled in. Throws InputError, with the sizes that work, if it does not fit the model.
Layout settled_layout(Layout layout, const ModelConfig& config);

}  // namespace shoal
