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
  std::string norm_epsilon_key = "rms_norm_eps";
  double rotary_share = 1;  // partial_rotary_factor; 1 for a family that takes no other
  const char* rope = "{}";  // as JSON, for a config that says nothing of it
};

struct RoutingDefaults {
  int64_t groups = 1;
  int64_t chosen_groups = 1;
  double scale = 1;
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
  // Gives `window` to the layers that `layer_types` marks, or without that to those for which `slides`. Those
  // that it calls by one of the `recurrent_types` are marked so.
  void read_layer_types(const JsonFields& fields, int64_t window, const std::function<bool(int64_t)>& slides);
  // After that: `sliding_rope` for the layers with a window, and `rope` for the others.
  void read_ropes_by_layer_type(const JsonFields& fields, double full_theta, double sliding_theta);
  // The count of experts under either of its names, the number chosen, and the balance coefficient. Every
  // layer gets experts of the feed-forward layer's shape.
  void read_mixture(const JsonFields& fields, int64_t default_experts, int64_t default_top_k);
  // After read_mixture: DeepSeek's way of routing, with its groups, and without experts in the first layers.
  void read_sigmoid_routing(const JsonFields& fields, const std::string& bias_name, int64_t dense_layers,
                            RoutingDefaults usual = {});
  // After that: DeepSeek's and GLM's sizes of experts, and shared ones beside them.
  void read_shared_experts(const JsonFields& fields, int64_t default_inner);
  // Qwen's `decoder_sparse_step` and `mlp_only_layers`.
  void read_sparse_layers(const JsonFields& fields);
  // As the language model of a checkpoint that has those other modules too; `fields` is the whole config.
  void nest(const JsonFields& fields, bool tied_by_default, const std::vector<std::string>& others);

  struct LayerSettings {
    nn::AttentionConfig attention;
    bool has_experts = false;
    bool is_recurrent = false;
  };

  std::string root = "model";  // the path of the embedding, the layers and the last norm
  std::vector<LayerSettings> layers;
  Rope rope, sliding_rope;
  nn::Norm::Kind norm_kind = nn::Norm::Kind::rms;
  float norm_epsilon;
  float after_epsilon;  // of the norms after branches
  float init_stddev;
  bool qkv_bias = false;
  bool output_bias = false;
  bool qk_norm = false;
  bool gates_attention = false;  // each head's query is followed by a gate for its output
  // A norm or a gate without a name is absent.
  struct {
    std::string attention_norm = "input_layernorm";
    std::string feed_forward_norm = "post_attention_layernorm";
    std::string final_norm = "norm";
    std::string q_norm = "q_norm";
    std::string k_norm = "k_norm";
    std::string output = "o_proj";
    std::string feed_forward = "mlp";
    std::string recurrent;
    std::string after_attention, after_feed_forward;  // norms
    std::string head_gate;                            // a layer that gives a gate for each head's output
    std::string shared_experts = "mlp.shared_experts";
    std::string embedding = "embed_tokens";
  } modules;
  std::vector<std::string> recurrent_types;
  std::string gguf_architecture = "llama";
  op::Nonlinearity gguf_activation = op::Nonlinearity::silu;  // the one that it has
  bool gguf_pairs_rotary = true;  // llama.cpp turns neighbours, and not a head's two halves
  std::string expert_count_key = "num_local_experts";  // in transformers 4
  nn::GatedConfig feed_forward;
  nn::MixtureConfig mixture;
  std::optional<nn::GatedConfig> shared_experts;
  std::string mixture_name = "mlp";
  float embedding_scale = 1;
  float residual_scale = 1;
  float logit_scale = 1;
  float logit_cap = 0;

 protected:
  virtual Layer embedding(const Scope& model, int64_t vocabulary) const;
  virtual Block make_block(const Scope& scope, const LayerSettings& layer) const;
  virtual Layer final_norm(const Scope& model) const { return norm(model / modules.final_norm); }
  virtual Layer attention(const Scope& scope, const nn::AttentionConfig& config) const;
  // In place of attention, in the layers that are marked so. A family with `recurrent_types` must give it.
  virtual Layer recurrent_layer(const Scope& /*scope*/) const { return {}; }
  virtual Branch attention_branch(const Scope& block, const LayerSettings& layer) const;
  virtual Branch feed_forward_branch(const Scope& block, const LayerSettings& layer) const;
  std::vector<Block> make_blocks(const Scope& model, int64_t most = INT32_MAX) const;
  // The routed ones and any that are shared.
  virtual Layer experts(const Scope& block) const;
  nn::Norm norm(const Scope& scope) const { return {scope, norm_kind, sizes.width, norm_epsilon}; }
  Layer norm_if_named(const Scope& block, const std::string& name, float epsilon) const;
  // Gemma's four norms.
  void norm_both_sides();

  // For an architecture that has sliding windows: in all but every `period`th layer, or with 0 in any.
  void describe_windows(GgufForm& form, int64_t period) const;
  // For one that knows its recurrent layers by their having no KV heads.
  void describe_recurrent_layers(GgufForm& form) const;
  void refuse_tuned_rope(GgufForm& form) const {
    form.refuse_if(rope.is_tuned, rope.description() + " in " + form.architecture);
  }
};

}  // namespace shoal
