// Llama: RMS norms before attention and a gated feed-forward layer, rotary positions, grouped KV heads.
// Families that are much like it change its settings, or replace its branches.
#pragma once

#include "shoal/models/family.h"
#include "shoal/models/rope.h"
#include "shoal/nn/feed_forward.h"

namespace shoal {

// The values of absent keys. Sizes without one must be given.
struct LlamaDefaults {
  int64_t vocabulary = 32000;
  int64_t context = 2048;
  std::optional<int64_t> kv_heads, head_dim, width, inner, heads, layers;
  double norm_epsilon = 1e-6;
  std::optional<double> rope_theta = 10000;  // nothing for a family that reads its own rope
  bool tied = false;
  std::string activation_key = "hidden_act";
  std::string activation = "silu";
};

class Llama : public Family {
 public:
  Llama(const JsonFields& fields, const LlamaDefaults& defaults);

  Network build(const ModelSizes& tables, ParameterSet& parameters) const override;
  GgufForm gguf_form() const override;
  void spell_for_transformers_4(Json& config) const override;

  // `attention_bias`, for all four projections.
  void read_attention_bias(const JsonFields& fields);
  // `sliding_window`, where null or 0 means none.
  static int64_t read_window(const JsonFields& fields, int64_t fallback);
  // Gives `window` to the layers that `layer_types` marks, or without that to those for which `slides`.
  void read_layer_types(const JsonFields& fields, int64_t window, const std::function<bool(int64_t)>& slides);
  // The count of experts under either of its names, the number chosen, and the balance coefficient. Every
  // layer gets experts of the feed-forward layer's shape.
  void read_mixture(const JsonFields& fields, int64_t default_experts, int64_t default_top_k);

  struct LayerSettings {
    nn::AttentionConfig attention;
    bool has_experts = false;
  };

  std::string root = "model";  // the path of the embedding, the layers and the last norm
  std::vector<LayerSettings> layers;
  Rope rope;
  nn::Norm::Kind norm_kind = nn::Norm::Kind::rms;
  float norm_epsilon;
  float init_stddev;
  bool qkv_bias = false;
  bool output_bias = false;
  bool qk_norm = false;
  nn::GatedConfig feed_forward;
  nn::MixtureConfig mixture;
  std::string mixture_name = "mlp";
  float embedding_scale = 1;
  float residual_scale = 1;
  float logit_scale = 1;

 protected:
  virtual Branch attention_branch(const Scope& block, const LayerSettings& layer) const;
  virtual Branch feed_forward_branch(const Scope& block, const LayerSettings& layer) const;
  nn::Norm norm(const Scope& scope) const { return {scope, norm_kind, sizes.width, norm_epsilon}; }
};

}  // namespace shoal
