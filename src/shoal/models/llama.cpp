#include "shoal/models/llama.h"

#include <cmath>

#include "shoal/models/config_spellings.h"
#include "shoal/models/families.h"

namespace shoal {
namespace {

Layer llama_attention(const Llama& model, const Scope& scope, const nn::AttentionConfig& config) {
  const int64_t width = model.sizes.width;
  const int64_t queries = config.heads * config.head_dim;
  const int64_t keys = config.kv_heads * config.head_dim;
  const nn::Linear q(scope / "q_proj", width, queries, {{Divides::query_heads}, model.qkv_bias});
  const nn::Linear k(scope / "k_proj", width, keys, {{Divides::kv_heads}, model.qkv_bias});
  const nn::Linear v(scope / "v_proj", width, keys, {{Divides::kv_heads}, model.qkv_bias});
  const nn::Linear out(scope / "o_proj", queries, width, {{Divides::query_heads, true}, model.output_bias});
  const auto head_norm = [&](const char* name) {
    return model.qk_norm ? nn::Norm(scope / name, model.norm_kind, config.head_dim, model.norm_epsilon)
                         : Layer();
  };
  const Layer q_norm = head_norm("q_norm");
  const Layer k_norm = head_norm("k_norm");
  const nn::Attention attend(scope, config);
  return [=](Pass& pass, const Var& x) {
    Var qs = q(pass, x);
    Var ks = k(pass, x);
    const Var vs = v(pass, x);
    if (q_norm) qs = q_norm(pass, qs);
    if (k_norm) ks = k_norm(pass, ks);
    return out(pass, attend(pass, std::move(qs), std::move(ks), vs));
  };
}

}  // namespace

Llama::Llama(const JsonFields& fields, const LlamaDefaults& defaults)
    : norm_epsilon(static_cast<float>(fields.positive("rms_norm_eps", defaults.norm_epsilon))),
      init_stddev(read_init_stddev(fields)) {
  sizes = {.vocabulary = fields.size("vocab_size", defaults.vocabulary),
           .width = fields.size("hidden_size", defaults.width),
           .context = fields.size("max_position_embeddings", defaults.context, 1 << 30),
           .tied = fields.flag("tie_word_embeddings", defaults.tied)};
  names.buffers = {"rotary_emb.inv_freq"};
  const int64_t heads = fields.size("num_attention_heads", defaults.heads, 1 << 12);
  const std::string kv_key = "num_key_value_heads";
  const int64_t kv_heads =
      fields.size(kv_key, fields.is_null(kv_key) ? heads : defaults.kv_heads.value_or(heads));
  if (heads % kv_heads != 0)
    fields.refuse(kv_key, fmt::format("{} does not divide the {} attention heads", kv_heads, heads));
  const int64_t head_dim = fields.size("head_dim", defaults.head_dim.value_or(sizes.width / heads), 1 << 12);
  if (head_dim % 2 != 0) fields.refuse("head_dim", fmt::format("a head's size, {}, must be even", head_dim));
  if (defaults.rope_theta) {
    rope =
        read_rope(fields, fields.object(fields.is_set("rope_scaling") ? "rope_scaling" : "rope_parameters"),
                  fields.positive("rope_theta", defaults.rope_theta), head_dim, sizes.context);
  }
  layers.assign(fields.size("num_hidden_layers", defaults.layers, kMostLayers),
                {{heads, kv_heads, head_dim, static_cast<float>(1 / std::sqrt(head_dim)), 0, rope.rotary}});
  feed_forward = {"gate_proj",
                  "up_proj",
                  "down_proj",
                  sizes.width,
                  fields.size("intermediate_size", defaults.inner),
                  read_nonlinearity(fields, defaults.activation_key, defaults.activation)};
}

void Llama::read_attention_bias(const JsonFields& fields) {
  qkv_bias = output_bias = fields.flag("attention_bias", false);
}

int64_t Llama::read_window(const JsonFields& fields, int64_t fallback) {
  if (fields.is_null("sliding_window") || fields.integer("sliding_window", fallback) == 0) return 0;
  return fields.size("sliding_window", fallback, int64_t{1} << 40);
}

void Llama::read_layer_types(const JsonFields& fields, int64_t window,
                             const std::function<bool(int64_t)>& slides) {
  const std::vector<std::string> types = fields.texts("layer_types");
  if (!types.empty() && types.size() != layers.size())
    fields.refuse("layer_types",
                  fmt::format("it must have an entry for each of the {} layers", layers.size()));
  for (int64_t layer = 0; layer < std::ssize(layers); ++layer) {
    const bool is_sliding = types.empty() ? slides(layer) : types[layer] == "sliding_attention";
    if (!types.empty() && !is_sliding && types[layer] != "full_attention" && types[layer] != "attention")
      fields.refuse("layer_types", fmt::format("'{}' is not supported", types[layer]));
    if (!types.empty() && is_sliding && window == 0)
      fields.refuse("layer_types", "sliding layers need a sliding_window that is in use");
    layers[layer].attention.window = is_sliding ? window : 0;
  }
}

void Llama::read_mixture(const JsonFields& fields, int64_t default_experts, int64_t default_top_k) {
  const int64_t experts = fields.size(
      "num_experts", fields.size("num_local_experts", default_experts, kMostExperts), kMostExperts);
  if (experts != fields.integer("num_local_experts", experts))
    fields.refuse("num_local_experts", "it must equal num_experts");
  mixture = {"gate", "experts",   experts, fields.size("num_experts_per_tok", default_top_k, experts),
             true,   feed_forward};
  sizes.balance_coefficient = fields.number("router_aux_loss_coef", 0.001);
  for (LayerSettings& layer : layers) layer.has_experts = true;
}

Branch Llama::attention_branch(const Scope& block, const LayerSettings& layer) const {
  return {.modules = {(block / "self_attn").path()},
          .norm = norm(block / "input_layernorm"),
          .layer = llama_attention(*this, block / "self_attn", layer.attention),
          .add = {block / "attention", residual_scale}};
}

Branch Llama::feed_forward_branch(const Scope& block, const LayerSettings& layer) const {
  const Scope scope = block / (layer.has_experts ? mixture_name : "mlp");
  return {.modules = {scope.path()},
          .norm = norm(block / "post_attention_layernorm"),
          .layer = layer.has_experts ? Layer(nn::MixtureOfExperts(scope, mixture))
                                     : nn::GatedFeedForward(scope, feed_forward),
          .add = {block / "feed_forward", residual_scale}};
}

Network Llama::build(const ModelSizes& tables, ParameterSet& parameters) const {
  const Scope model(parameters, root, init_stddev);
  const nn::Embedding tokens(model / "embed_tokens", tables.vocabulary, sizes.width);
  const Layer embed =
      nn::scaled(model, [=](Pass& pass, const Var& ids) { return tokens(pass, ids.value); }, embedding_scale);
  std::vector<Block> blocks;
  for (const LayerSettings& layer : layers) {
    const Scope scope = model / "layers" / std::ssize(blocks);
    blocks.push_back({scope.path(), {attention_branch(scope, layer), feed_forward_branch(scope, layer)}});
  }
  // The head is linear, so scaling its input scales the logits.
  return {embed, std::move(blocks), nn::scaled(model, norm(model / "norm"), logit_scale),
          make_head(tables, parameters, init_stddev)};
}

GgufForm Llama::gguf_form() const {
  const nn::AttentionConfig& attention = layers.front().attention;
  const std::string experts = fmt::format("{}.{}.", mixture_name, mixture.experts_name);
  GgufForm form{.architecture = "llama",
                .settings = {{"feed_forward_length", feed_forward.inner},
                             {"attention.layer_norm_rms_epsilon", norm_epsilon}},
                .names = {{root + ".embed_tokens", {"token_embd"}},
                          {root + ".norm", {"output_norm"}},
                          {"input_layernorm", {"attn_norm"}},
                          {"self_attn.q_proj", {"attn_q"}},
                          {"self_attn.k_proj", {"attn_k"}},
                          {"self_attn.v_proj", {"attn_v"}},
                          {"self_attn.o_proj", {"attn_output"}},
                          {"self_attn.q_norm", {"attn_q_norm"}},
                          {"self_attn.k_norm", {"attn_k_norm"}},
                          {"post_attention_layernorm", {"ffn_norm"}},
                          {"mlp.gate_proj", {"ffn_gate"}},
                          {"mlp.up_proj", {"ffn_up"}},
                          {"mlp.down_proj", {"ffn_down"}},
                          {mixture_name + "." + mixture.router_name, {"ffn_gate_inp"}},
                          {experts + mixture.expert.gate_name, {"ffn_gate_exps"}},
                          {experts + mixture.expert.up_name, {"ffn_up_exps"}},
                          {experts + mixture.expert.down_name, {"ffn_down_exps"}}},
                .context = sizes.context,
                .paired_head_size = attention.head_dim};
  form.set_attention(attention.heads, attention.kv_heads, attention.head_dim);
  // A window changes nothing until the text is longer than it.
  for (const LayerSettings& layer : layers) {
    if (layer.attention.window > 0) form.context = std::min(form.context, layer.attention.window);
  }
  if (std::ranges::any_of(layers, &LayerSettings::has_experts)) {
    form.settings.insert({{"expert_count", mixture.experts},
                          {"expert_used_count", mixture.top_k},
                          {"expert_feed_forward_length", mixture.expert.inner}});
  }
  rope.describe(form);
  form.refuse_if(feed_forward.function != op::Nonlinearity::silu, "a hidden_act other than silu");
  return form;
}

void Llama::spell_for_transformers_4(Json& config) const {
  spell_rope_both_ways(config);
  spell_expert_count(config, "num_local_experts");
}

std::unique_ptr<Family> read_llama(const JsonFields& fields) {
  auto model = std::make_unique<Llama>(fields, LlamaDefaults{});
  model->read_attention_bias(fields);
  model->feed_forward.bias = fields.flag("mlp_bias", false);
  return model;
}

}  // namespace shoal
