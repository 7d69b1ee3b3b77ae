// Muse Glimmer has norms on both sides of each branch, which multiply by 1 + w, and norms without weights on
// its embedding, queries and keys. Attention has a gate, and no rotary positions in every fourth layer.
#include "shoal/models/families.h"
#include "shoal/models/gguf_config.h"
#include "shoal/models/llama.h"
#include "shoal/ops/basic.h"

namespace shoal {
namespace {

class MuseGlimmer : public Llama {
 public:
  explicit MuseGlimmer(const JsonFields& fields)
      : Llama(fields, {.vocabulary = 202048,
                       .context = 131072,
                       .kv_heads = 2,
                       .head_dim = 128,
                       .norm_epsilon = 1e-5,
                       .activation_key = "hidden_activation"}),
        query_scale_(static_cast<float>(fields.positive("qk_scale_factor", 3.87))) {
    after_epsilon = static_cast<float>(fields.positive("post_norm_eps", 1e-8));
    read_attention_bias(fields);
    norm_both_sides();
    gguf_architecture = "muse-glimmer";
    norm_kind = nn::Norm::Kind::rms_around_one;
    logit_scale = static_cast<float>(fields.positive("output_multiplier", 0.19611613513818404));
    logit_cap = static_cast<float>(fields.positive("final_logit_softcapping", 20));
    const auto is_local = [&](int64_t layer) { return (std::ssize(layers) - 1 - layer) % 4 != 0; };
    read_layer_types(fields, read_window(fields, 2048), is_local);
    // transformers only asks whether each of these is 0.
    const std::vector<double> thetas = fields.numbers("layer_rope_theta");
    if (!thetas.empty() && thetas.size() != layers.size())
      fields.refuse("layer_rope_theta", "it must have an entry for each layer");
    for (int64_t index = 0; index < std::ssize(layers); ++index) {
      layers[index].attention.scale *= query_scale_;
      if (thetas.empty() ? !is_local(index) : thetas[index] == 0) layers[index].attention.rotary = nullptr;
    }
  }

  GgufForm gguf_form() const override {
    GgufForm form = Llama::gguf_form();
    describe_windows(form, 0);
    form.needs_head = true;
    form.settings["logit_scale"] = logit_scale;
    form.names["self_attn.gate_proj"] = {{"attn_gate"}};
    for (size_t index = 0; index < layers.size(); ++index) {
      const nn::AttentionConfig& heads = layers[index].attention;
      form.constants[fmt::format("blk.{}.attn_q_norm.weight", index)].assign(heads.head_dim, query_scale_);
      form.constants[fmt::format("blk.{}.attn_k_norm.weight", index)].assign(heads.head_dim, 1);
      form.refuse_if((heads.rotary != nullptr) != (heads.window > 0),
                     "rotary positions in other layers than the sliding ones (layer_rope_theta)");
    }
    form.refuse_if(after_epsilon != 1e-8F, "an unusual post_norm_eps");
    form.refuse_if(output_bias, "attention_bias in Muse");
    refuse_tuned_rope(form);
    return form;
  }

  void spell_for_transformers_4(Json& /*config*/) const override {}

 private:
  Layer embedding(const Scope& model, int64_t vocabulary) const override {
    // In f32, as the stream is.
    return [tokens = Llama::embedding(model, vocabulary), width = sizes.width, epsilon = norm_epsilon](
               Pass& pass, const Var& ids) {
      return ops::norm(pass.tape, tokens(pass, ids),
                       {.weight = ops::filled(pass.tape, {width}, 1), .epsilon = epsilon}, DType::f32);
    };
  }

  Layer final_norm(const Scope& model) const override {
    return nn::Norm(model / "norm", nn::Norm::Kind::rms, sizes.width, norm_epsilon);
  }

  Layer attention(const Scope& scope, const nn::AttentionConfig& config) const override {
    const int64_t queries = config.heads * config.head_dim;
    const int64_t keys = config.kv_heads * config.head_dim;
    const nn::Linear q(scope / "q_proj", sizes.width, queries, {{Divides::query_heads}, qkv_bias});
    const nn::Linear k(scope / "k_proj", sizes.width, keys, {{Divides::kv_heads}, qkv_bias});
    const nn::Linear v(scope / "v_proj", sizes.width, keys, {{Divides::kv_heads}, qkv_bias});
    const nn::Linear gate(scope / "gate_proj", sizes.width, queries, {{Divides::query_heads}});
    const nn::Linear out(scope / "o_proj", queries, sizes.width, {{Divides::query_heads, true}, output_bias});
    const nn::Attention attend(scope, config);
    return [=, size = config.head_dim, epsilon = norm_epsilon](Pass& pass, const Var& x) {
      const Var qs = nn::unweighted_norm(pass, q(pass, x), size, epsilon);
      const Var ks = nn::unweighted_norm(pass, k(pass, x), size, epsilon);
      const Var y = attend(pass, qs, ks, v(pass, x));
      return out(pass, ops::activation(pass.tape, op::Nonlinearity::sigmoid, gate(pass, x), y));
    };
  }

  float query_scale_;
};

}  // namespace

std::unique_ptr<Family> read_muse_glimmer(const JsonFields& fields) {
  auto model = std::make_unique<MuseGlimmer>(fields.object("text_config"));
  model->nest(fields, false, {"vision_tower", "vision_adapter", "vision_projection"});
  return model;
}

std::unique_ptr<Family> read_muse_glimmer_text(const JsonFields& fields) {
  return std::make_unique<MuseGlimmer>(fields);
}

void muse_glimmer_from_gguf(GgufSource& file) {
  file.read_layer_types(4);
  file.copy({{"output_multiplier", "logit_scale"}, {"final_logit_softcapping", "final_logit_softcapping"}});
  if (const std::vector<float> scales = file.constant("blk.0.attn_q_norm.weight"); !scales.empty())
    file.config["qk_scale_factor"] = scales[0];
  const Json types = file.config["layer_types"];
  for (const Json& type : types)
    file.config["layer_rope_theta"].push_back(
        type == "sliding_attention" ? file.settings.positive("rope.freq_base", 1e4) : 0.0);
  file.nest();
}

}  // namespace shoal
