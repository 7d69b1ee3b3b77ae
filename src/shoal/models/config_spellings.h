// The keys of config.json that transformers 4 and transformers 5 spell differently.
#pragma once

#include "shoal/base/json_fwd.h"
#include "shoal/models/config.h"

namespace shoal {

// Lays `changes` over the config. They take effect in whichever spelling the config has.
void change_config(Json& config, const Json& changes);

// Names the model's class and its weights' type, and adds the older spelling of what has only the newer.
void spell_for_all_versions(Json& json, const ModelConfig& config, DType type);

// The language model's keys: those of `text_config`, in a checkpoint that has other models too.
Json& text_config_of(Json& config);

// For families. `rope` is an object as transformers 5 has it; `key` is the one name that transformers 4
// knows.
void spell_rope_as_before(Json& config, Json rope);
void spell_rope_both_ways(Json& config);
void spell_expert_count(Json& config, const char* key);

}  // namespace shoal
