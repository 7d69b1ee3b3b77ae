// Which of a model's modules recompute or offload their activations.
#pragma once

#include "shoal/models/model.h"

namespace shoal {

// A module is a block, or its attention or feed-forward layer, and is named as matches_path takes it.
struct ActivationRules {
  // "off", "light" (keeps products) or "full" (keeps inputs), for every block or as PATTERN=KIND. Later rules
  // win, and a block's covers its layers unless it is off.
  std::vector<std::string> recompute;
  std::vector<std::string> offload;  // patterns, "all" or "off"
};

// Throws InputError for a rule that is malformed or names no module.
ActivationPlan plan_activations(const Model& model, const ActivationRules& rules);

}  // namespace shoal
