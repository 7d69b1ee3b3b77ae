// What a checkpoint holds, and loading one from a run's checkpoints/ folder. Loading changes nothing on disk.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "shoal/base/files.h"
#include "shoal/base/reporter.h"
#include "shoal/checkpoints/checkpoint_index.h"
#include "shoal/formats/safetensors.h"

namespace shoal {

struct Checkpoint {
  int64_t step = 0;
  std::optional<double> valid_loss;  // of these very weights; see Standing
  std::string state;                 // JSON text, given back byte for byte
  NamedPieces tensors;               // "model/NAME", "optimizer/...": each first component has its own files
  std::optional<double> valid_score;
};

// Mapped if they are stored whole, and otherwise put together in memory.
NamedTensors whole_tensors(const NamedPieces& pieces);
// Their types and shapes, without bytes.
NamedTensors whole_shapes(const NamedPieces& pieces);

// The steps that have a folder, sound or not, in rising order.
std::vector<int64_t> checkpoint_steps(const Path& folder);
// 0 if there is none.
int64_t newest_checkpoint_step(const Path& folder);

// The loaders read and verify only the tensors whose names start with `prefix`, and keep the names whole. The
// tensors are mapped from the files (see release_pages). A newer format version is an InputError.

// Throws InputError if that step is absent or damaged.
Checkpoint load_checkpoint(const Path& folder, int64_t step, std::string_view prefix = "");

// Warns of each damaged checkpoint that it skips. Empty if there are none at all; an InputError if there are
// some and none is sound.
std::optional<Checkpoint> load_newest_checkpoint(const Path& folder, Reporter& reporter,
                                                 std::string_view prefix = "");

// The sound one with the best Standing. Throws InputError if there is none.
Checkpoint load_best_checkpoint(const Path& folder, Reporter& reporter, std::string_view prefix = "");

// A line for each tensor that is missing, unexpected, or of another shape or dtype (the first ten, then a
// count). Empty when they agree.
std::string tensor_differences(const std::vector<TensorSpec>& expected, const NamedTensors& found);

}  // namespace shoal
