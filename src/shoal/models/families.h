// What each family provides: how to read its config, and how to build it from shared layers.
#pragma once

#include "shoal/base/json_fields.h"
#include "shoal/models/model.h"

namespace shoal {

ModelConfig gpt2_config(const JsonFields& fields);
ModelConfig llama_config(const JsonFields& fields);
ModelConfig mistral_config(const JsonFields& fields);
ModelConfig mixtral_config(const JsonFields& fields);
ModelConfig qwen2_config(const JsonFields& fields);
ModelConfig qwen3_config(const JsonFields& fields);
ModelConfig qwen3_moe_config(const JsonFields& fields);

Network build_gpt2(const ModelConfig& config, const Scope& root);
// Mistral, Mixtral and the Qwens are Llama with other settings.
Network build_llama(const ModelConfig& config, const Scope& root);

struct Family {
  std::string_view model_type;
  std::string_view architecture;  // transformers' class
  ModelConfig (*read_config)(const JsonFields&);
  Network (*build)(const ModelConfig&, const Scope&);
};

const Family& family_of(const ModelConfig& config);

// The keys that the config's family looks for, as JsonFields lists them. Nothing if the config is refused.
std::optional<std::vector<std::string>> keys_read_from(const Json& config);

// ---- Shared by the config readers

// Far above any real model's, and low enough that a damaged config is refused before it exhausts memory.
constexpr int64_t kMostLayers = 1024;
constexpr int64_t kMostExperts = 1024;

// The values of absent keys, where the Llama-like families differ.
struct LlamaDefaults {
  int64_t vocabulary = 32000;
  int64_t context = 0;
  std::optional<int64_t> kv_heads;
  std::optional<int64_t> head_dim;
  double norm_epsilon = 1e-6;
  double rope_theta = 10000;
};

ModelConfig read_llama_like(const JsonFields& fields, const LlamaDefaults& defaults);
op::Nonlinearity read_nonlinearity(const JsonFields& fields, const std::string& key,
                                   const std::string& fallback);
nn::RotaryConfig read_rotary(const JsonFields& fields, const ModelConfig& config, double default_theta);

// Sets `window` (0 for none) on the layers that `layer_types` marks, or else on those from `first_layer` on.
void read_windows(const JsonFields& fields, int64_t window, int64_t first_layer, ModelConfig& config);
// `sliding_window`, where null or 0 means none.
int64_t read_window_size(const JsonFields& fields, int64_t fallback);
// The count of experts under either of its names, the number chosen, and the balance coefficient.
void read_mixture(const JsonFields& fields, int64_t default_experts, int64_t default_top_k,
                  ModelConfig& config);

}  // namespace shoal
