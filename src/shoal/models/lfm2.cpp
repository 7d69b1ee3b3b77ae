// LFM2 has a short, doubly gated convolution in place of attention in most layers. LFM2-MoE routes by
// sigmoids. LFM3 has norms after its branches too, a gate on each head, and sliding windows with a rope of
// their own.
#include <algorithm>

#include "shoal/models/families.h"
#include "shoal/models/gguf_config.h"
#include "shoal/models/llama.h"
#include "shoal/ops/basic.h"

namespace shoal {
namespace {

class Lfm : public Llama {
 public:
  Lfm(const JsonFields& fields, const LlamaDefaults& defaults, int64_t default_taps)
      : Llama(fields, defaults),
        conv_{sizes.width, fields.size("conv_L_cache", default_taps, 64), fields.flag("conv_bias", false)} {
    check_recurrence(fields, "conv_L_cache", conv_, feed_forward.function);
    qk_norm = true;
    modules.attention_norm = "operator_norm";
    modules.feed_forward_norm = "ffn_norm";
    modules.final_norm = "embedding_norm";
    modules.feed_forward = "feed_forward";
    modules.recurrent = "conv";
    feed_forward = {"w1", "w3", "w2", sizes.width, feed_forward.inner};
    recurrent_types = {"conv"};
    gguf_pairs_rotary = false;
  }

  GgufForm gguf_form() const override {
    GgufForm form = Llama::gguf_form();
    describe_recurrent_layers(form);
    form.settings["shortconv.l_cache"] = conv_.taps;
    form.names.insert({{"conv.in_proj", {{"shortconv.in_proj"}}},
                       {"conv.conv", {{.name = "shortconv.conv", .shape = {-1, conv_.taps}}}},
                       {"conv.out_proj", {{"shortconv.out_proj"}}}});
    form.refuse_if(conv_.conv_bias || output_bias, "conv_bias or attention_bias in LFM");
    return form;
  }

 private:
  Layer recurrent_layer(const Scope& scope) const override {
    const nn::Linear in(scope / "in_proj", sizes.width, 3 * sizes.width, {.bias = conv_.conv_bias});
    const nn::Recurrence recurrence(scope, "conv", conv_);
    const nn::Linear out(scope / "out_proj", sizes.width, sizes.width, {.bias = conv_.conv_bias});
    return [=](Pass& pass, const Var& x) {
      const std::vector<Var> parts = ops::split_columns(pass.tape, in(pass, x), 3);
      const Var mixed = recurrence.convolve(pass, ops::multiply(pass.tape, parts[2], parts[0]));
      return out(pass, ops::multiply(pass.tape, mixed, parts[1]));
    };
  }

  nn::RecurrentConfig conv_;
};

class Lfm2 : public Lfm {
 public:
  Lfm2(const JsonFields& fields, int64_t inner)
      : Lfm(fields,
            {.vocabulary = 65536,
             .context = 128000,
             .kv_heads = 8,
             .inner = inner,
             .norm_epsilon = 1e-5,
             .rope_theta = 1e6,
             .tied = true,
             .norm_epsilon_key = "norm_eps"},
            3) {
    sizes.tied = fields.flag("tie_embedding", sizes.tied);
    expert_count_key = "num_experts";
    modules.q_norm = "q_layernorm";
    modules.k_norm = "k_layernorm";
    modules.output = "out_proj";
    const std::vector<int64_t> attending = fields.integers("full_attn_idxs");
    for (int64_t index = 0; fields.is_set("full_attn_idxs") && index < std::ssize(layers); ++index)
      layers[index].is_recurrent = std::ranges::count(attending, index) == 0;
    if (fields.is_set("layer_types")) read_layer_types(fields, 0, {});
  }

  GgufForm gguf_form() const override {
    GgufForm form = Lfm::gguf_form();
    form.architecture = mixture.experts > 0 ? "lfm2moe" : "lfm2";
    form.names["model.embedding_norm"] = {{"token_embd_norm"}};
    form.refuse_if(mixture.experts > 0 && (mixture.scale != 1 || mixture.bias_name.empty()),
                   "a routed_scaling_factor, or use_expert_bias turned off");
    refuse_tuned_rope(form);
    return form;
  }
};

class Lfm3 : public Lfm {
 public:
  explicit Lfm3(const JsonFields& fields)
      : Lfm(fields,
            {.vocabulary = 128000,
             .context = 128000,
             .kv_heads = 4,
             .head_dim = 128,
             .width = 2048,
             .inner = 7680,
             .heads = 16,
             .layers = 24,
             .norm_epsilon = fields.positive("rms_norm_eps", 1e-5),
             .rope_theta = std::nullopt,
             .tied = true,
             .norm_epsilon_key = "norm_eps"},
            7) {
    read_attention_bias(fields);
    if (fields.flag("use_attention_gate", true)) modules.head_gate = "g_proj";
    if (fields.flag("use_sandwich_norm", true)) {
      modules.after_attention = "post_operator_norm";
      modules.after_feed_forward = "post_ffn_norm";
    }
    names.in_files = {{".self_attn.g_proj.", ".self_attn.gate_proj."}};
    read_layer_types(fields, read_window(fields, 256),
                     [](int64_t layer) { return layer % 4 == 0 && layer > 0; });
    for (int64_t index = 0; !fields.is_set("layer_types") && index < std::ssize(layers); ++index)
      layers[index].is_recurrent = index % 2 == 1 || index == 0;
    const Json usual = {
        {"rope_parameters",
         {{"full_attention", {{"rope_type", "proportional"}, {"partial_rotary_factor", 0.5}}}}}};
    const bool is_given = fields.is_set("rope_parameters");
    read_ropes_by_layer_type(is_given ? fields : JsonFields(usual, "the default rope"), 1e6,
                             is_given ? 1e6 : 1e4);
    gguf_architecture = "lfm3";
  }

  GgufForm gguf_form() const override {
    GgufForm form = Lfm::gguf_form();
    describe_windows(form, 0);
    form.constants["rope_freqs.weight"] = rope.divisors();
    form.refuse_if(rope.kind != "default" && rope.kind != "proportional", rope.description() + " in LFM3");
    form.refuse_if(modules.head_gate.empty(), "use_attention_gate turned off");
    form.refuse_if(
        std::ranges::none_of(layers, [](const LayerSettings& layer) { return layer.attention.window > 0; }),
        "no sliding layer in LFM3");
    return form;
  }

  void spell_for_transformers_4(Json& /*config*/) const override {}
};

}  // namespace

std::unique_ptr<Family> read_lfm2(const JsonFields& fields) {
  auto model = std::make_unique<Lfm2>(fields, 12288);
  int64_t& inner = model->feed_forward.inner;
  inner = fields.size("block_ff_dim", inner);
  if (!fields.flag("block_auto_adjust_ff_dim", true)) return model;
  inner = 2 * inner / 3;
  if (fields.is_null("block_ffn_dim_multiplier")) return model;
  const int64_t multiple = fields.size("block_multiple_of", 256);
  inner = static_cast<int64_t>(fields.positive("block_ffn_dim_multiplier", 1) * static_cast<double>(inner));
  inner = (inner + multiple - 1) / multiple * multiple;
  return model;
}

std::unique_ptr<Family> read_lfm2_moe(const JsonFields& fields) {
  auto model = std::make_unique<Lfm2>(fields, 7168);
  model->read_mixture(fields, 32, 4);
  model->read_sigmoid_routing(fields, fields.flag("use_expert_bias", true) ? "expert_bias" : "",
                              fields.integer("num_dense_layers", 2));
  model->mixture.expert.inner = fields.size("moe_intermediate_size", 1792);
  model->mixture_name = "feed_forward";
  model->names.adapts_stacks = true;
  return model;
}

std::unique_ptr<Family> read_lfm3(const JsonFields& fields) { return std::make_unique<Lfm3>(fields); }

void lfm_from_gguf(GgufSource& file) {
  Json& config = file.config;
  file.read_layer_types(1, 0, "conv");
  file.copy({{"norm_eps", "attention.layer_norm_rms_epsilon"}, {"conv_L_cache", "shortconv.l_cache"}});
  config.erase("rms_norm_eps");
  if (config["model_type"] == "lfm3") {
    file.read_proportional_rope();
    file.read_ropes_by_layer_type(1e4);
    config["use_sandwich_norm"] = file.has_tensor("post_ffw_norm.weight");
  } else if (config["model_type"] == "lfm2") {
    config["block_auto_adjust_ff_dim"] = false;
  } else {
    file.read_sigmoid_routing();
    config.update({{"norm_topk_prob", true},
                   {"num_experts", config["n_routed_experts"]},
                   {"num_dense_layers", config["first_k_dense_replace"]}});
  }
}

}  // namespace shoal
