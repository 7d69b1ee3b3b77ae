// Qwen2 is Llama with biases on queries, keys and values. Qwen3 norms each head's query and key instead, and
// Qwen3-MoE adds experts.
#include <algorithm>

#include "shoal/models/families.h"

namespace shoal {
namespace {

constexpr int64_t kQwenVocabulary = 151936;
constexpr int64_t kQwenContext = 32768;

int64_t qwen_window(const JsonFields& fields) {
  return fields.flag("use_sliding_window", false) ? read_window_size(fields, 4096) : 0;
}

ModelConfig read_dense_qwen(const JsonFields& fields, std::optional<int64_t> head_dim) {
  ModelConfig config = read_llama_like(fields, {kQwenVocabulary, kQwenContext, 32, head_dim});
  read_windows(fields, qwen_window(fields), fields.integer("max_window_layers", 28), config);
  return config;
}

ModelConfig with_qwen3_attention(const JsonFields& fields, ModelConfig config) {
  config.qkv_bias = config.output_bias = fields.flag("attention_bias", false);
  config.qk_norm = true;
  return config;
}

}  // namespace

ModelConfig qwen2_config(const JsonFields& fields) {
  ModelConfig config = read_dense_qwen(fields, {});
  config.qkv_bias = true;
  return config;
}

ModelConfig qwen3_config(const JsonFields& fields) {
  return with_qwen3_attention(fields, read_dense_qwen(fields, 128));
}

ModelConfig qwen3_moe_config(const JsonFields& fields) {
  ModelConfig config =
      with_qwen3_attention(fields, read_llama_like(fields, {kQwenVocabulary, kQwenContext, 4}));
  read_mixture(fields, 128, 8, config);
  config.mixture.renormalize = fields.flag("norm_topk_prob", false);
  config.mixture.expert.inner = fields.size("moe_intermediate_size", 768);
  const int64_t every = fields.size("decoder_sparse_step", 1);
  const std::vector<int64_t> dense = fields.integers("mlp_only_layers");
  for (int64_t index = 0; index < std::ssize(config.layers); ++index) {
    config.layers[index].window = qwen_window(fields);
    config.layers[index].has_experts =
        (index + 1) % every == 0 && std::count(dense.begin(), dense.end(), index) == 0;
  }
  return config;
}

}  // namespace shoal
