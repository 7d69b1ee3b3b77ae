// Llama: RMS norms before attention and a gated feed-forward layer, rotary positions, grouped KV heads.
#include "shoal/models/families.h"

namespace shoal {
namespace {

nn::Norm rms_norm(const ModelConfig& config, const Scope& scope, int64_t width) {
  return {scope, nn::Norm::Kind::rms, width, config.norm_epsilon};
}

class LlamaAttention {
 public:
  LlamaAttention(const ModelConfig& config, const Scope& scope, int64_t layer)
      : layer_(layer),
        spec_{config.head_dim, config.layers[layer].attention_scale, config.layers[layer].window},
        rotary_(config.rotary.value_or(nn::RotaryConfig{})),
        q_(scope / "q_proj", config.width, config.heads * config.head_dim, {config.qkv_bias}),
        k_(scope / "k_proj", config.width, config.kv_heads * config.head_dim, {config.qkv_bias}),
        v_(scope / "v_proj", config.width, config.kv_heads * config.head_dim, {config.qkv_bias}),
        out_(scope / "o_proj", config.heads * config.head_dim, config.width, {config.output_bias}) {
    if (config.qk_norm) {
      q_norm_ = rms_norm(config, scope / "q_norm", config.head_dim);
      k_norm_ = rms_norm(config, scope / "k_norm", config.head_dim);
    }
  }

  Var operator()(Pass& pass, const Var& x) const {
    Var q = q_(pass, x);
    Var k = k_(pass, x);
    const Var v = v_(pass, x);
    if (q_norm_) q = (*q_norm_)(pass, q);
    if (k_norm_) k = (*k_norm_)(pass, k);
    q = nn::rotate(pass, rotary_, q);
    k = nn::rotate(pass, rotary_, k);
    return out_(pass, nn::attend(pass, layer_, spec_, q, k, v));
  }

 private:
  int64_t layer_;
  op::AttentionSpec spec_;
  nn::RotaryConfig rotary_;
  nn::Linear q_, k_, v_, out_;
  std::optional<nn::Norm> q_norm_, k_norm_;
};

Layer llama_feed_forward(const ModelConfig& config, const Scope& block, int64_t layer) {
  if (config.layers[layer].has_experts)
    return nn::MixtureOfExperts(block / config.mixture_name, config.mixture);
  return nn::GatedFeedForward({block / "mlp"}, config.feed_forward);
}

}  // namespace

Network build_llama(const ModelConfig& config, const Scope& root) {
  const Scope model = root / "model";
  const nn::Embedding tokens(model / "embed_tokens", config.vocabulary, config.width);
  Network network{.embed = [=](Pass& pass) { return tokens(pass, pass.batch.tokens); },
                  .token_table = &tokens.table()};
  for (int64_t layer = 0; layer < std::ssize(config.layers); ++layer) {
    const Scope scope = model / "layers" / layer;
    network.blocks.push_back(
        pre_norm_block(scope, {rms_norm(config, scope / "input_layernorm", config.width),
                               LlamaAttention(config, scope / "self_attn", layer),
                               rms_norm(config, scope / "post_attention_layernorm", config.width),
                               llama_feed_forward(config, scope, layer)}));
  }
  network.final_norm = rms_norm(config, model / "norm", config.width);
  return network;
}

ModelConfig llama_config(const JsonFields& fields) {
  ModelConfig config = read_llama_like(fields, {.context = 2048});
  config.qkv_bias = config.output_bias = fields.flag("attention_bias", false);
  config.feed_forward.bias = fields.flag("mlp_bias", false);
  return config;
}

}  // namespace shoal
