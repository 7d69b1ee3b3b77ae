// Gemma 2 is Llama with norms on both sides of each branch, which multiply by 1 + w, with a sliding window in
// every other layer, and with caps on attention's scores and on the logits. Gemma 3 norms queries and keys in
// place of the caps, and has windows, with a rope of their own, in most layers. A checkpoint with a vision
// tower loads as its text model.
#include <algorithm>
#include <cmath>

#include "shoal/base/json.h"
#include "shoal/models/config_spellings.h"
#include "shoal/models/families.h"
#include "shoal/models/gguf_config.h"
#include "shoal/models/llama.h"

namespace shoal {
namespace {

class Gemma : public Llama {
 public:
  Gemma(const JsonFields& fields, int64_t vocabulary, int64_t context, std::optional<double> rope_theta,
        int64_t period)
      : Llama(fields, {.vocabulary = vocabulary,
                       .context = context,
                       .kv_heads = 4,
                       .head_dim = 256,
                       .width = 2304,
                       .inner = 9216,
                       .heads = 8,
                       .layers = 26,
                       .rope_theta = rope_theta,
                       .tied = true,
                       .activation_key = "hidden_activation",
                       .activation = "gelu_pytorch_tanh"}) {
    read_attention_bias(fields);
    norm_kind = nn::Norm::Kind::rms_around_one;
    norm_both_sides();
    embedding_scale = static_cast<float>(std::sqrt(sizes.width));
    gguf_activation = op::Nonlinearity::gelu_tanh;
    gguf_pairs_rotary = false;
    read_layer_types(fields, read_window(fields, 4096),
                     [&](int64_t layer) { return (layer + 1) % period != 0; });
    for (LayerSettings& layer : layers)
      layer.attention.scale =
          static_cast<float>(1 / std::sqrt(fields.positive("query_pre_attn_scalar", 256)));
  }

 protected:
  GgufForm form_with(int64_t period, int64_t layers_of_27b) const {
    GgufForm form = Llama::gguf_form();
    describe_windows(form, period);
    const nn::AttentionConfig& first = layers.front().attention;
    const int64_t scalar = std::ssize(layers) == layers_of_27b ? sizes.width / first.heads : first.head_dim;
    form.refuse_if(first.scale != static_cast<float>(1 / std::sqrt(scalar)),
                   "an unusual query_pre_attn_scalar");
    form.refuse_if(output_bias, "attention_bias in Gemma");
    form.refuse_if(rope.kind != "default" && rope.kind != "linear", rope.description() + " in Gemma");
    return form;
  }
};

// llama.cpp has no key for attention's scale, and knows the 27B model's by its count of layers.
constexpr int64_t kLayersOfGemma2At27b = 46;
constexpr int64_t kLayersOfGemma3At27b = 62;

void scale_from_gguf(GgufSource& file, int64_t layers_of_27b) {
  file.config["query_pre_attn_scalar"] =
      file.layers == layers_of_27b
          ? Json(file.settings.size("embedding_length") / file.settings.size("attention.head_count"))
          : file.config["head_dim"];
}

class Gemma2 : public Gemma {
 public:
  explicit Gemma2(const JsonFields& fields) : Gemma(fields, 256000, 8192, 1e4, 2) {
    const auto cap = [&](const char* key, double usual) {
      return fields.is_null(key) ? 0 : static_cast<float>(fields.positive(key, usual));
    };
    logit_cap = cap("final_logit_softcapping", 30);
    for (LayerSettings& layer : layers) layer.attention.cap = cap("attn_logit_softcapping", 50);
    gguf_architecture = "gemma2";
  }

  GgufForm gguf_form() const override {
    GgufForm form = form_with(2, kLayersOfGemma2At27b);
    form.settings["attn_logit_softcapping"] = layers.front().attention.cap;
    form.refuse_if(logit_cap == 0 || layers.front().attention.cap == 0, "no softcapping in Gemma 2");
    form.refuse_if(!sizes.tied, "a head of its own in Gemma 2");
    return form;
  }
};

class Gemma3 : public Gemma {
 public:
  explicit Gemma3(const JsonFields& fields)
      : Gemma(fields, 262208, 131072, std::nullopt, fields.size("sliding_window_pattern", 6)) {
    if (fields.is_set("final_logit_softcapping"))
      fields.refuse("final_logit_softcapping", "that option is not supported");
    qk_norm = true;
    read_ropes_by_layer_type(fields, 1e6, fields.positive("rope_local_base_freq", 1e4));
    gguf_architecture = "gemma3";
  }

  GgufForm gguf_form() const override {
    GgufForm form = form_with(6, kLayersOfGemma3At27b);
    form.settings["rope.local.freq_base"] = sliding_rope.theta;  // Ollama's name for it
    return form;
  }

  void spell_for_transformers_4(Json& config) const override {
    Json& text = text_config_of(config);
    if (!text.contains("rope_parameters")) return;
    text["rope_local_base_freq"] = sliding_rope.theta;
    if (text.value("rope_scaling", Json()).empty())
      spell_rope_as_before(text, text["rope_parameters"].value("full_attention", Json::object()));
    text["rope_theta"] = rope.theta;
  }
};

}  // namespace

std::unique_ptr<Family> read_gemma2(const JsonFields& fields) { return std::make_unique<Gemma2>(fields); }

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

void gemma2_from_gguf(GgufSource& file) {
  file.read_layer_types(2, 4096);
  scale_from_gguf(file, kLayersOfGemma2At27b);
  file.copy({{"attn_logit_softcapping", "attn_logit_softcapping"},
             {"final_logit_softcapping", "final_logit_softcapping"}});
}

void gemma3_from_gguf(GgufSource& file) {
  file.read_layer_types(6);
  file.read_ropes_by_layer_type(1e4);
  scale_from_gguf(file, kLayersOfGemma3At27b);
  if (file.settings.is_set("final_logit_softcapping"))
    file.copy({{"final_logit_softcapping", "final_logit_softcapping"}});
}

}  // namespace shoal
