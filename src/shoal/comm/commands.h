// The one protocol of a job's ranks: what rank 0 tells the others on the control channel. A command is one of
// these, then its arguments. Any may follow any other, once the replies to that one have been taken.
#pragma once

#include <cstdint>

namespace shoal {

enum class RankCommand : uint8_t {
  end,
  step,     // number, learning rate, examples; the mesh's first rank replies with the StepRecord
  merge,    // the learning rate; replicas that train apart take their outer step
  predict,  // a Predictor, micro-batch, examples; the same rank replies with the Predictions
  save,     // whether the rank may copy its state and go on; the rest is in runtime/rank_saves.h
  tensor,   // a name in the training state; each rank replies with its pieces
  adapt,    // an AdapterChange, while serving
  // The rest are given and obeyed in infer/mesh/mesh_runner.cpp.
  open_cache,  // each rank replies once it has an empty KV cache
  decode,      // sequences; one rank of each replica replies with the results
  read_pages,
  write_pages,
  close_cache,
};

}  // namespace shoal
