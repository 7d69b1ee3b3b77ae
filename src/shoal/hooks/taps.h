// From the names that an auxiliary loss asks for to the activations of a model.
#pragma once

#include "shoal/hooks/auxiliary_loss.h"
#include "shoal/parallel/model_shard.h"

namespace shoal {

struct Tap {
  enum class Kind : uint8_t { hidden_states, router_logits, router_probs, tokens, targets, examples };

  size_t asked = 0;  // its place in AuxiliaryLoss::taps
  Kind kind = Kind::tokens;
  int64_t layer = 0;
  std::string path;            // in Pass::taps; empty for what belongs to the batch
  bool takes_gradient = true;  // on this rank

  bool is_activation() const { return !path.empty(); }
  Tensor tensor_in(const Pass& pass) const;
  TapOutline outline_in(const Pass& pass) const;
};

// None if the loss belongs to another pipeline stage. Throws InputError, naming the loss, for an unknown name
// or a mesh on which no rank has all that the loss needs.
std::vector<Tap> taps_of(const AuxiliaryLoss& loss, const ModelShard& shard);

}  // namespace shoal
