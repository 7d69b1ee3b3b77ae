// The keys of config.json that transformers 4 and transformers 5 spell differently.
#pragma once

#include "shoal/base/json_fwd.h"
#include "shoal/tensor/dtype.h"

namespace shoal {

// Lays `changes` over the config. They take effect in whichever spelling the config has.
void change_config(Json& config, const Json& changes);

// Names the weights' type, and adds the older spelling of what has only the newer.
void spell_for_all_versions(Json& config, DType type);

}  // namespace shoal
