// Gemma 3 is Llama with norms on both sides of each branch, which multiply by 1 + w. Most of its layers have
// a sliding window and a rope of their own. A checkpoint with a vision tower loads as its text model.
#include <algorithm>
#include <cmath>

#include "shoal/base/json.h"
#include "shoal/models/config_spellings.h"
#include "shoal/models/families.h"
#include "shoal/models/llama.h"

namespace shoal {
namespace {

class Gemma3 : public Llama {
 public:
  explicit Gemma3(const JsonFields& fields)
      : Llama(fields, {.vocabulary = 262208,
                       .context = 131072,
                       .kv_heads = 4,
                       .head_dim = 256,
                       .width = 2304,
                       .inner = 9216,
                       .heads = 8,
                       .layers = 26,
                       .rope_theta = std::nullopt,
                       .tied = true,
                       .activation_key = "hidden_activation",
                       .activation = "gelu_pytorch_tanh"}),
        window_(read_window(fields, 4096)) {
    if (fields.is_set("final_logit_softcapping"))
      fields.refuse("final_logit_softcapping", "that option is not supported");
    read_attention_bias(fields);
    norm_kind = nn::Norm::Kind::rms_around_one;
    qk_norm = true;
    embedding_scale = static_cast<float>(std::sqrt(sizes.width));
    const int64_t period = fields.size("sliding_window_pattern", 6);
    read_layer_types(fields, window_, [&](int64_t layer) { return (layer + 1) % period != 0; });
    local_rope_ = read_ropes_by_layer_type(fields, 1e6, fields.positive("rope_local_base_freq", 1e4));
    for (LayerSettings& layer : layers)
      layer.attention.scale =
          static_cast<float>(1 / std::sqrt(fields.positive("query_pre_attn_scalar", 256)));
  }

  GgufForm gguf_form() const override {
    GgufForm form = Llama::gguf_form();
    form.architecture = "gemma3";
    form.context = sizes.context;
    form.paired_head_size = 0;
    form.adds_one_to_norms = true;
    form.names["post_attention_layernorm"] = {"post_attention_norm"};
    form.names["pre_feedforward_layernorm"] = {"ffn_norm"};
    form.names["post_feedforward_layernorm"] = {"post_ffw_norm"};
    // The last is Ollama's name for it.
    form.settings.insert({{"attention.sliding_window", window_},
                          {"rope.freq_base_swa", local_rope_.theta},
                          {"rope.local.freq_base", local_rope_.theta}});
    form.unsupported = feed_forward.function == op::Nonlinearity::gelu_tanh
                           ? ""
                           : "a hidden_activation other than gelu_pytorch_tanh";
    for (int64_t layer = 0; layer < std::ssize(layers); ++layer)
      form.refuse_if((layers[layer].attention.window == 0) != ((layer + 1) % 6 == 0),
                     "full attention in other layers than every sixth");
    // llama.cpp has no key for the scale, and knows the 27B model's by its count of layers.
    const nn::AttentionConfig& first = layers.front().attention;
    const int64_t scalar = layers.size() == 62 ? sizes.width / first.heads : first.head_dim;
    form.refuse_if(first.scale != static_cast<float>(1 / std::sqrt(scalar)),
                   "an unusual query_pre_attn_scalar");
    form.refuse_if(output_bias, "attention_bias in Gemma 3");
    form.refuse_if(rope.kind != "default" && rope.kind != "linear", rope.description() + " in Gemma 3");
    form.refuse_if(local_rope_.kind != "default", "rope scaling in sliding layers");
    return form;
  }

  void spell_for_transformers_4(Json& config) const override {
    Json& text = text_config_of(config);
    if (!text.contains("rope_parameters")) return;
    text["rope_local_base_freq"] = local_rope_.theta;
    if (text.value("rope_scaling", Json()).empty())
      spell_rope_as_before(text, text["rope_parameters"].value("full_attention", Json::object()));
    text["rope_theta"] = rope.theta;
  }

 private:
  Branch attention_branch(const Scope& block, const LayerSettings& layer) const override {
    Branch branch = Llama::attention_branch(block, layer);
    branch.norm_after = norm(block / "post_attention_layernorm");
    return branch;
  }

  Branch feed_forward_branch(const Scope& block, const LayerSettings& /*layer*/) const override {
    return {.modules = {(block / "mlp").path()},
            .norm = norm(block / "pre_feedforward_layernorm"),
            .layer = nn::GatedFeedForward(block / "mlp", feed_forward),
            .norm_after = norm(block / "post_feedforward_layernorm"),
            .add = {block / "feed_forward", 1}};
  }

  int64_t window_;
  Rope local_rope_;
};

}  // namespace

std::unique_ptr<Family> read_gemma3_text(const JsonFields& fields) {
  return std::make_unique<Gemma3>(fields);
}

std::unique_ptr<Family> read_gemma3(const JsonFields& fields) {
  auto model = std::make_unique<Gemma3>(fields.object("text_config"));
  model->nest(fields, true, {"vision_tower", "multi_modal_projector"});
  model->names.in_files = {{"model.language_model.", "language_model.model."},
                           {"lm_head.", "language_model.lm_head."}};
  return model;
}

}  // namespace shoal
