// What a config.json says about a model, in one form for every family.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "shoal/base/json_fwd.h"
#include "shoal/nn/attention.h"
#include "shoal/nn/feed_forward.h"

namespace shoal {

struct LayerConfig {
  int64_t window = 0;  // 0 for full attention
  float attention_scale = 1;
  bool has_experts = false;
};

// The embedding and head in a model's weights files.
struct StoredTables {
  int64_t vocabulary = 0;
  bool tied = false;
};

struct ModelConfig {
  std::string family;  // the model_type
  int64_t vocabulary = 0;
  int64_t width = 0;
  int64_t context = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  std::vector<LayerConfig> layers;
  float norm_epsilon = 0;
  float init_stddev = 0;
  bool tied = false;
  bool qkv_bias = false;
  bool output_bias = false;
  bool qk_norm = false;
  std::optional<nn::RotaryConfig> rotary;  // without it positions are learned, and end at `context`
  nn::GatedConfig feed_forward;
  nn::MixtureConfig mixture;
  std::string mixture_name = "mlp";
  double balance_coefficient = 0;

  std::optional<StoredTables> stored_tables;  // where an adapter or added tokens have changed them

  StoredTables tables_as_stored() const { return stored_tables.value_or(StoredTables{vocabulary, tied}); }
  int64_t layers_with_experts() const;
};

// Absent keys take transformers' defaults. Throws InputError, starting with `where`, for an unknown
// architecture, an unsupported option that would change the result, or sizes that do not fit together.
ModelConfig parse_model_config(const Json& config, const std::string& where);

}  // namespace shoal
