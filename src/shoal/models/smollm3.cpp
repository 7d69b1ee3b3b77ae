// SmolLM3 is Llama without rotary positions in every fourth layer.
#include "shoal/models/families.h"
#include "shoal/models/gguf_config.h"
#include "shoal/models/llama.h"

namespace shoal {
namespace {

class SmolLm3 : public Llama {
 public:
  explicit SmolLm3(const JsonFields& fields)
      : Llama(fields,
              {.vocabulary = 128256, .context = 32768, .kv_heads = 4, .rope_theta = 2e6, .tied = true}) {
    read_attention_bias(fields);
    feed_forward.bias = fields.flag("mlp_bias", false);
    gguf_architecture = "smollm3";
    // Despite its name, 1 in this list means that the layer has them.
    const std::vector<int64_t> turns = fields.integers("no_rope_layers");
    if (!turns.empty() && turns.size() < layers.size())
      fields.refuse("no_rope_layers", "it must have an entry for each layer");
    const int64_t period = fields.size("no_rope_layer_interval", 4);
    for (int64_t index = 0; index < std::ssize(layers); ++index) {
      if (turns.empty() ? (index + 1) % period == 0 : turns[index] == 0)
        layers[index].attention.rotary = nullptr;
    }
    read_layer_types(fields, fields.flag("use_sliding_window", false) ? read_window(fields, 0) : 0,
                     [&](int64_t index) { return !layers[index].attention.rotary; });
  }

  GgufForm gguf_form() const override {
    GgufForm form = Llama::gguf_form();
    for (size_t index = 0; index < layers.size(); ++index)
      form.refuse_if(!layers[index].attention.rotary != (index % 4 == 3),
                     "no_rope_layers other than every fourth");
    form.refuse_if(output_bias || feed_forward.bias, "attention_bias or mlp_bias in SmolLM3");
    refuse_tuned_rope(form);
    return form;
  }
};

}  // namespace

std::unique_ptr<Family> read_smollm3(const JsonFields& fields) { return std::make_unique<SmolLm3>(fields); }

void smollm3_from_gguf(GgufSource& file) {
  file.config["no_rope_layer_interval"] = 4;
  if (file.settings.has("attention.rope_pattern"))
    file.config["no_rope_layers"] = file.by_layer("attention.rope_pattern");
}

}  // namespace shoal
