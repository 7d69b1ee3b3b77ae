// What Llama's settings are in llama.cpp's terms.
#include <fmt/format.h>

#include <algorithm>

#include "shoal/models/llama.h"

namespace shoal {
namespace {

// transformers turns element i of a head with element i + size / 2.
std::vector<int64_t> rotary_pairs_adjacent(int64_t heads, int64_t size) {
  std::vector<int64_t> rows = index_run(0, heads * size);
  for (int64_t& row : rows) row = row - row % size + row % size / 2 + row % 2 * (size / 2);
  return rows;
}

void name_feed_forward(GgufForm& form, const std::string& path, const nn::GatedConfig& config,
                       const std::string& ending) {
  const std::string gate = path + "." + config.gate_name;
  form.names[gate] = {{(config.is_gated ? "ffn_gate" : "ffn_up") + ending}};
  if (!config.up_name.empty()) form.names[path + "." + config.up_name] = {{"ffn_up" + ending}};
  if (config.is_gated && config.up_name.empty())
    form.split(gate, config.inner, {"ffn_gate" + ending, "ffn_up" + ending});
  form.names[path + "." + config.down_name] = {{"ffn_down" + ending}};
}

void describe_experts(const Llama& model, GgufForm& form) {
  const nn::MixtureConfig& mixture = model.mixture;
  const std::string path = model.mixture_name.empty() ? "" : model.mixture_name + ".";
  form.settings.insert({{"expert_count", mixture.experts},
                        {"expert_used_count", mixture.top_k},
                        {"expert_feed_forward_length", mixture.expert.inner}});
  form.names[path + mixture.router_name] = {{"ffn_gate_inp"}};
  name_feed_forward(form, path + mixture.experts_name, mixture.expert, "_exps");
  form.refuse_if(!mixture.renormalize, "norm_topk_prob turned off");
  if (model.shared_experts) {
    name_feed_forward(form, model.modules.shared_experts, *model.shared_experts, "_shexp");
    form.settings["expert_shared_feed_forward_length"] = model.shared_experts->inner;
  }
  const auto first = std::ranges::find_if(model.layers, &Llama::LayerSettings::has_experts);
  form.refuse_if(!std::all_of(mixture.is_sigmoid ? first : model.layers.begin(), model.layers.end(),
                              std::mem_fn(&Llama::LayerSettings::has_experts)),
                 "layers without experts (mlp_only_layers, decoder_sparse_step, mlp_layer_types)");
  if (!mixture.is_sigmoid) return;
  form.names[path + mixture.bias_name] = {{"exp_probs_b.bias"}};
  form.settings.insert({{"expert_gating_func", kGgufSigmoid},
                        {"expert_weights_norm", true},
                        {"expert_weights_scale", mixture.scale},
                        {"expert_group_count", mixture.groups.groups},
                        {"expert_group_used_count", mixture.groups.chosen_groups},
                        {"leading_dense_block_count", first - model.layers.begin()}});
  if (model.shared_experts)
    form.settings["expert_shared_count"] =
        std::max<int64_t>(model.shared_experts->inner / mixture.expert.inner, 1);
}

}  // namespace

GgufForm Llama::gguf_form() const {
  const nn::AttentionConfig& first = layers.front().attention;
  GgufForm form{.architecture = gguf_architecture,
                .settings = {{"feed_forward_length", feed_forward.inner},
                             {"attention.layer_norm_rms_epsilon", norm_epsilon}},
                .context = sizes.context};
  const std::initializer_list<std::pair<std::string, const char*>> plain = {
      {root + "." + modules.embedding, "token_embd"},
      {root + "." + modules.final_norm, "output_norm"},
      {kHeadPath, "output"},
      {modules.attention_norm, "attn_norm"},
      {"self_attn.q_proj", "attn_q"},
      {"self_attn.k_proj", "attn_k"},
      {"self_attn.v_proj", "attn_v"},
      {"self_attn." + modules.output, "attn_output"},
      {"self_attn." + modules.q_norm, "attn_q_norm"},
      {"self_attn." + modules.k_norm, "attn_k_norm"},
      {"self_attn." + modules.head_gate, "attn_gate"},
      {modules.after_attention, "post_attention_norm"},
      {modules.feed_forward_norm, "ffn_norm"},
      {modules.after_feed_forward, "post_ffw_norm"}};
  for (const auto& [path, name] : plain) form.names[path] = {{name}};
  if (gguf_pairs_rotary) {
    form.names["self_attn.q_proj"][0].rows = rotary_pairs_adjacent(first.heads, first.head_dim);
    form.names["self_attn.k_proj"][0].rows = rotary_pairs_adjacent(first.kv_heads, first.head_dim);
  }
  name_feed_forward(form, modules.feed_forward, feed_forward, "");
  form.set_attention(first.heads, first.kv_heads, first.head_dim);
  // A window changes nothing until the text is longer than it.
  for (const LayerSettings& layer : layers) {
    if (layer.attention.window > 0) form.context = std::min(form.context, layer.attention.window);
  }
  if (std::ranges::any_of(layers, &LayerSettings::has_experts)) describe_experts(*this, form);
  if (rope.rotary) rope.describe(form);
  if (logit_cap > 0) form.settings["final_logit_softcapping"] = logit_cap;
  form.refuse_if(feed_forward.function != gguf_activation,
                 "another activation than llama.cpp's " + gguf_architecture + " has (hidden_act)");
  return form;
}

void Llama::describe_windows(GgufForm& form, int64_t period) const {
  std::vector<bool> slides;
  int64_t window = 0;
  for (const LayerSettings& layer : layers) {
    slides.push_back(layer.attention.window > 0 && !layer.is_recurrent);
    window = std::max(window, layer.attention.window);
    form.refuse_if(
        period > 0 && slides.back() != (std::ssize(slides) % period != 0),
        fmt::format("full attention in other layers than one in {}, the last (layer_types)", period));
  }
  form.context = sizes.context;
  form.settings["attention.sliding_window"] = window;
  if (period == 0) form.settings["attention.sliding_window_pattern"] = slides;
  if (!sliding_rope.rotary) return;
  form.settings["rope.freq_base_swa"] = sliding_rope.theta;
  form.refuse_if(sliding_rope.kind != "default", "rope scaling in sliding layers");
}

void Llama::describe_recurrent_layers(GgufForm& form) const {
  std::vector<int32_t> kv_heads;
  kv_heads.reserve(layers.size());
  for (const LayerSettings& layer : layers)
    kv_heads.push_back(layer.is_recurrent ? 0 : static_cast<int32_t>(layer.attention.kv_heads));
  form.settings["attention.head_count_kv"] = kv_heads;
}

}  // namespace shoal
