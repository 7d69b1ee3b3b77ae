// Mistral is Llama with a sliding window. Mixtral also has experts in every layer. Ministral 3 scales its
// queries by position. Mistral 3 is one of them, or Mistral, beside a vision tower.
#include <cmath>

#include "shoal/models/families.h"
#include "shoal/models/gguf_config.h"
#include "shoal/models/llama.h"

namespace shoal {
namespace {

std::unique_ptr<Llama> mistral(const JsonFields& fields) {
  auto model = std::make_unique<Llama>(fields, LlamaDefaults{.context = 131072, .kv_heads = 8});
  model->read_layer_types(fields, Llama::read_window(fields, 4096), [](int64_t) { return true; });
  return model;
}

class Ministral3 : public Llama {
 public:
  explicit Ministral3(const JsonFields& fields)
      : Llama(
            fields,
            {.vocabulary = 131072, .context = 262144, .kv_heads = 8, .head_dim = 128, .norm_epsilon = 1e-5}) {
    if (!fields.is_set("rope_parameters")) fields.refuse("rope_parameters", "it must be given");
    gguf_architecture = "mistral3";
    const auto growth = std::make_shared<const nn::QueryGrowth>(nn::QueryGrowth{
        fields.object("rope_parameters").number("llama_4_scaling_beta"), rope.original_context});
    for (LayerSettings& layer : layers) {
      layer.attention.window = read_window(fields, 0);
      layer.attention.growth = growth;
    }
  }

  GgufForm gguf_form() const override {
    GgufForm form = Llama::gguf_form();
    form.settings["attention.temperature_scale"] = layers.front().attention.growth->rate;
    form.settings["rope.scaling.original_context_length"] = int64_t{std::llround(rope.original_context)};
    return form;
  }
};

std::unique_ptr<Llama> ministral3(const JsonFields& fields) { return std::make_unique<Ministral3>(fields); }

}  // namespace

std::unique_ptr<Family> read_mistral(const JsonFields& fields) { return mistral(fields); }
std::unique_ptr<Family> read_ministral3(const JsonFields& fields) { return ministral3(fields); }

std::unique_ptr<Family> read_mistral3(const JsonFields& fields) {
  const JsonFields text = fields.object("text_config");
  const std::string type = text.text("model_type", "mistral");
  if (type != "mistral" && type != "ministral3")
    text.refuse("model_type", "it must be mistral or ministral3");
  auto model = type == "mistral" ? mistral(text) : ministral3(text);
  // Mistral Small 3.1 says nothing of tying, and has a head of its own.
  model->nest(fields, model->sizes.tied, {"vision_tower", "multi_modal_projector"});
  model->names.in_files = {{"model.language_model.", "language_model.model."},
                           {"lm_head.", "language_model.lm_head."}};
  return model;
}

std::unique_ptr<Family> read_mixtral(const JsonFields& fields) {
  auto model = std::make_unique<Llama>(
      fields, LlamaDefaults{.context = 131072, .kv_heads = 8, .norm_epsilon = 1e-5, .rope_theta = 1e6});
  model->read_mixture(fields, 8, 2);
  model->mixture_name = "block_sparse_moe";
  model->names.in_modules = {{".block_sparse_moe.", ".mlp."}};
  model->mixture.expert.gate_name = "w1";
  model->mixture.expert.down_name = "w2";
  model->mixture.expert.up_name = "w3";
  for (Llama::LayerSettings& layer : model->layers) layer.attention.window = Llama::read_window(fields, 0);
  return model;
}

void ministral3_from_gguf(GgufSource& file) {
  Json& rope = file.config["rope_parameters"];
  rope["llama_4_scaling_beta"] = file.settings.number("attention.temperature_scale", 0);
  rope["original_max_position_embeddings"] =
      file.settings.size("rope.scaling.original_context_length", file.settings.size("context_length"));
  if (file.settings.is_set("rope.scaling.yarn_log_multiplier"))
    rope.update(
        {{"mscale", 1.0}, {"mscale_all_dim", file.settings.number("rope.scaling.yarn_log_multiplier")}});
}

}  // namespace shoal
