// The files of one checkpoint's folder. Each rank writes a part; then one of them writes the index.
#pragma once

#include "shoal/checkpoints/checkpoint.h"
#include "shoal/checkpoints/checkpoint_index.h"
#include "shoal/tensor/region.h"

namespace shoal {

// Writes model-RANK.safetensors, optimizer-RANK.safetensors and so on, and returns their share of the index.
// A replicated tensor is written by one rank only. A rank's further pieces of a tensor go to NAME-RANK-1, ...
TensorIndex write_checkpoint_part(FileSystem& files, const Path& folder, int rank, const NamedPieces& pieces);

// The same in two steps, for pieces that come one at a time.
TensorIndex outline_of(const NamedPieces& pieces);
using PieceSource = std::function<HostTensor(const std::string& name, size_t piece)>;
TensorIndex write_checkpoint_part(FileSystem& files, const Path& folder, int rank, TensorIndex outline,
                                  const PieceSource& source);

// Writes the state and then the index; `checkpoint.tensors` is not used. Throws Error if the parts do not
// make up whole tensors.
void finish_checkpoint(FileSystem& files, const Path& folder, const Checkpoint& checkpoint,
                       const std::vector<TensorIndex>& parts);

// The readers throw InputError, saying what is damaged, and NewerCheckpointFormat.
CheckpointIndex read_checkpoint_index(const Path& folder);

// Reads every checksummed byte, keeping none in memory.
void verify_checkpoint(const Path& folder);

// The tensors whose names start with `prefix`, verified and mapped.
Checkpoint read_checkpoint(const Path& folder, std::string_view prefix);

}  // namespace shoal
