// What one rank computes on: the CPU's cores, or a mesh of XLA's devices, which its backend then holds whole.
#pragma once

#include "shoal/backends/xla/xla_backend.h"
#include "shoal/runtime/job_setup.h"

namespace shoal {

struct DeviceListing {
  std::string name;  // for --device
  XlaPlatform platform;
  std::string problem;  // why it cannot be used, if it cannot
};

std::vector<DeviceListing> list_devices();

XlaOptions xla_options(const JobSetup& setup, int rank = 0);
// The ranks' with their devices', as --mesh would give it.
Mesh whole_mesh(const JobSetup& setup);

// Gives each parameter of a model that has just been loaded its partition spec. On other backends, nothing.
void place_parameters(Backend& backend, Model& model, const JobSetup& setup);
// Loads the set-up's frozen model beside one that has been placed, and places it too.
void load_frozen(std::optional<FrozenShard>& frozen, const ModelShard& trained, const JobSetup& setup,
                 const WeightReader& reader);

// "4 threads", "4 ranks (data=4)", "8 x NVIDIA H100 80GB HBM3 (fsdp=8)"
std::string devices_text(const JobSetup& setup);

}  // namespace shoal
