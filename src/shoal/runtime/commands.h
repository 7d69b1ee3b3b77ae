// What the leader tells the ranks of a training or evaluation job, on the control channel. A command is one
// of these, then its arguments.
#pragma once

#include <cstdint>

namespace shoal {

enum class RankCommand : uint8_t {
  end,
  step,    // number, rate, examples; the mesh's first rank replies with the StepRecord
  score,   // micro-batch, examples; the same rank replies with the EvalScores
  save,    // whether the rank may copy its state and go on; the rest is in api/ranks/rank_saves.h
  tensor,  // a name in the training state; each rank replies with its pieces
};

}  // namespace shoal
