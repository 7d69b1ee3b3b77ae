// Mistral is Llama with a sliding window. Mixtral also has experts in every layer.
#include "shoal/models/families.h"

namespace shoal {

ModelConfig mistral_config(const JsonFields& fields) {
  ModelConfig config = read_llama_like(fields, {.context = 131072, .kv_heads = 8});
  read_windows(fields, read_window_size(fields, 4096), 0, config);
  return config;
}

ModelConfig mixtral_config(const JsonFields& fields) {
  ModelConfig config =
      read_llama_like(fields, {.context = 131072, .kv_heads = 8, .norm_epsilon = 1e-5, .rope_theta = 1e6});
  read_mixture(fields, 8, 2, config);
  config.mixture_name = "block_sparse_moe";
  config.mixture.renormalize = true;
  config.mixture.expert.gate_name = "w1";
  config.mixture.expert.down_name = "w2";
  config.mixture.expert.up_name = "w3";
  for (LayerConfig& layer : config.layers) {
    layer.window = read_window_size(fields, 0);
    layer.has_experts = true;
  }
  return config;
}

}  // namespace shoal
