// Granite is Llama with multipliers on the embedding, attention, the branches and the logits. GraniteMoe has
// experts. GraniteMoeHybrid has a fused feed-forward layer, beside any experts, and Mamba-2 layers.
#include <algorithm>
#include <cmath>

#include "shoal/models/families.h"
#include "shoal/models/gguf_config.h"
#include "shoal/models/llama.h"

namespace shoal {
namespace {

class Granite : public Llama {
 public:
  explicit Granite(const JsonFields& fields) : Llama(fields, {}) {
    const auto multiplier = [&](const char* key) { return static_cast<float>(fields.positive(key, 1)); };
    read_attention_bias(fields);
    embedding_scale = multiplier("embedding_multiplier");
    residual_scale = multiplier("residual_multiplier");
    logit_scale = 1 / multiplier("logits_scaling");
    for (LayerSettings& layer : layers) layer.attention.scale = multiplier("attention_multiplier");
  }

  void read_experts(const JsonFields& fields) {
    read_mixture(fields, 8, 2);
    mixture_name = "block_sparse_moe";
    mixture.router_name = "router";
    names.stacks_experts = true;
    names.in_files = {{"moe.experts.gate_up_proj", "moe.input_linear.weight"},
                      {"moe.experts.down_proj", "moe.output_linear.weight"},
                      {"moe.router.weight", "moe.router.layer.weight"}};
  }

  GgufForm gguf_form() const override {
    GgufForm form = Llama::gguf_form();
    form.architecture = mixture.experts > 0 ? "granitemoe" : "granite";
    form.settings.insert({{"attention.scale", layers.front().attention.scale},
                          {"embedding_scale", embedding_scale},
                          {"residual_scale", residual_scale},
                          {"logit_scale", 1 / logit_scale}});
    return form;
  }
};

class GraniteHybrid : public Granite {
 public:
  explicit GraniteHybrid(const JsonFields& fields) : Granite(fields) {
    if (fields.integer("num_local_experts", 8) > 0) read_experts(fields);
    feed_forward = {
        "input_linear",       "", "output_linear", sizes.width, fields.size("shared_intermediate_size", 1024),
        feed_forward.function};
    modules.feed_forward = modules.shared_experts = "shared_mlp";
    if (mixture.experts > 0) shared_experts = feed_forward;
    modules.recurrent = "mamba";
    recurrent_types = {"mamba", "linear_attention"};
    for (LayerSettings& layer : layers) layer.is_recurrent = true;
    if (fields.is_set("layer_types")) read_layer_types(fields, 0, {});
    if (std::ranges::any_of(layers, &LayerSettings::is_recurrent)) read_mamba(fields);
    if (fields.text("position_embedding_type", "") == "rope") return;
    for (LayerSettings& layer : layers) layer.attention.rotary = nullptr;
  }

  GgufForm gguf_form() const override {
    GgufForm form = Granite::gguf_form();
    if (mixture.experts > 0) form.settings["feed_forward_length"] = mixture.expert.inner;
    form.settings["rope.scaling.finetuned"] =
        layers.front().attention.rotary != nullptr;  // its switch for rope
    if (mamba_.heads == 0) return form;
    form.architecture = "granitehybrid";
    form.set_mamba2(modules.recurrent, mamba_);
    describe_recurrent_layers(form);
    form.refuse_if(mamba_bias_, "mamba_proj_bias");
    form.refuse_if(mamba_.values() != 2 * sizes.width, "a mamba_expand other than 2");
    return form;
  }

 private:
  void read_mamba(const JsonFields& fields) {
    const int64_t inner = fields.size("mamba_expand", 2) * sizes.width;
    const int64_t heads = fields.size("mamba_n_heads", 128);
    mamba_ = {.taps = fields.size("mamba_d_conv", 4, 64),
              .conv_bias = fields.flag("mamba_conv_bias", true),
              .heads = heads,
              .key_heads = fields.size("mamba_n_groups", 1),
              .key_dim = fields.size("mamba_d_state", 256),
              .value_dim = inner / heads};
    mamba_bias_ = fields.flag("mamba_proj_bias", false);
    check_recurrence(fields, "mamba_n_heads", mamba_, feed_forward.function);
    if (inner % heads != 0) fields.refuse("mamba_n_heads", "it must divide the layer's width");
    refuse_time_step_limit(fields);
  }

  Layer recurrent_layer(const Scope& scope) const override {
    return nn::mamba2(scope, sizes.width, mamba_, mamba_bias_, norm_epsilon);
  }

  nn::RecurrentConfig mamba_;
  bool mamba_bias_ = false;
};

}  // namespace

std::unique_ptr<Family> read_granite(const JsonFields& fields) {
  auto model = std::make_unique<Granite>(fields);
  model->feed_forward.bias = fields.flag("mlp_bias", false);
  return model;
}

std::unique_ptr<Family> read_granite_moe(const JsonFields& fields) {
  auto model = std::make_unique<Granite>(fields);
  model->read_experts(fields);
  return model;
}

std::unique_ptr<Family> read_granite_hybrid(const JsonFields& fields) {
  return std::make_unique<GraniteHybrid>(fields);
}

void granite_from_gguf(GgufSource& file) {
  const JsonFields& settings = file.settings;
  Json& config = file.config;
  const auto multiplier = [&](const char* key, double usual) {
    return settings.is_set(key) ? settings.positive(key) : usual;
  };
  const int64_t experts = settings.integer("expert_count", 0);
  config.update({{"attention_multiplier",
                  multiplier("attention.scale", 1 / std::sqrt(config["head_dim"].get<double>()))},
                 {"embedding_multiplier", multiplier("embedding_scale", 1)},
                 {"residual_multiplier", multiplier("residual_scale", 1)},
                 {"logits_scaling", multiplier("logit_scale", 1)},
                 {"mlp_bias", file.has_tensor("ffn_down.bias")},
                 {"num_local_experts", experts}});
  file.copy({{"num_experts_per_tok", "expert_used_count"}});
  const bool has_rope = settings.flag("rope.scaling.finetuned", true);
  if (has_rope && !settings.has("ssm.inner_size") && !file.has_tensor("_shexp.weight")) {
    config["model_type"] = experts > 0 ? "granitemoe" : "granite";
    return;
  }
  file.read_layer_types(1, 0, "linear_attention");
  config["position_embedding_type"] = has_rope ? "rope" : "nope";
  config["mamba_conv_bias"] = file.has_tensor("ssm_conv1d.bias");
  config["mamba_expand"] = settings.size("ssm.inner_size", 2 * settings.size("embedding_length")) /
                           settings.size("embedding_length");
  config["mamba_n_heads"] = settings.size("ssm.time_step_rank", 1);
  file.copy({{"shared_intermediate_size",
              experts > 0 ? "expert_shared_feed_forward_length" : "feed_forward_length"},
             {"mamba_d_conv", "ssm.conv_kernel"},
             {"mamba_d_state", "ssm.state_size"},
             {"mamba_n_groups", "ssm.group_count"}});
}

}  // namespace shoal
