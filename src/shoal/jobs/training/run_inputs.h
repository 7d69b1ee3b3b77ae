// What a run began with that its recipe only points to, so that a resume can tell when it has changed.
#pragma once

#include "shoal/data/counts.h"
#include "shoal/loading/starting_weights.h"

namespace shoal {

struct RunInputs {
  DataScan scan;
  // Fingerprints; 0 for what the run does not have.
  uint64_t validation = 0;
  uint64_t chat_template = 0;
  DType saved_type = DType::f32;  // of the weights in model/
  std::string frozen;             // FrozenModel::digest

  static RunInputs read(const RunPaths& run);
  void write(FileSystem& files, const RunPaths& run) const;

  // Throws InputError, naming what differs from when the run began.
  void check_same_as(const RunInputs& first, const RunPaths& run) const;
};

}  // namespace shoal
