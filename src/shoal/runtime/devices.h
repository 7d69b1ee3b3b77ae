// Where a recipe computes. On XLA's devices a job is one rank, whose backend holds the whole mesh.
#pragma once

#include "shoal/backends/xla/xla_backend.h"
#include "shoal/loading/model_description.h"

namespace shoal {

struct Layout;
struct RankSource;

struct DeviceListing {
  std::string name;  // for --device
  XlaPlatform platform;
  std::string problem;  // why it cannot be used, if it cannot
};

std::vector<DeviceListing> list_devices();

// The layout of that one rank. Throws InputError if the recipe's mesh cannot be one of devices.
Layout xla_layout(const Recipe& recipe, Model& model, const RankSource& ranks);

// With the recipe's mesh, or else all of an accelerator's devices.
XlaOptions xla_options(const Recipe& recipe, const ModelConfig& config, bool trains, Reporter* reporter);

// "8 x NVIDIA H100 80GB HBM3 (fsdp=8)"
std::string devices_text(const XlaOptions& options);
std::string mesh_text(const xla::DeviceMesh& mesh);

// What the devices will have free for a KV cache once they hold the frozen weights, counting copies once.
uint64_t room_for_cache(const Recipe& recipe, const ModelConfig& config, const Placement& weights);

// Gives each parameter of a model that has just been loaded its partition spec. On other backends, nothing.
void place_parameters(Backend& backend, Model& model, const Recipe& recipe);

}  // namespace shoal
