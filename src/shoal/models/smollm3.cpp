// SmolLM3 is Llama without rotary positions in every fourth layer.
#include "shoal/models/families.h"
#include "shoal/models/llama.h"

namespace shoal {

std::unique_ptr<Family> read_smollm3(const JsonFields& fields) {
  auto model = std::make_unique<Llama>(
      fields,
      LlamaDefaults{.vocabulary = 128256, .context = 32768, .kv_heads = 4, .rope_theta = 2e6, .tied = true});
  model->read_attention_bias(fields);
  model->feed_forward.bias = fields.flag("mlp_bias", false);
  model->has_gguf_form = false;
  // Despite its name, 1 in this list means that the layer has them.
  const std::vector<int64_t> turns = fields.integers("no_rope_layers");
  if (!turns.empty() && turns.size() < model->layers.size())
    fields.refuse("no_rope_layers", "it must have an entry for each layer");
  const int64_t period = fields.size("no_rope_layer_interval", 4);
  for (int64_t index = 0; index < std::ssize(model->layers); ++index) {
    if (turns.empty() ? (index + 1) % period == 0 : turns[index] == 0)
      model->layers[index].attention.rotary = nullptr;
  }
  model->read_layer_types(fields,
                          fields.flag("use_sliding_window", false) ? Llama::read_window(fields, 0) : 0,
                          [&](int64_t index) { return !model->layers[index].attention.rotary; });
  return model;
}

}  // namespace shoal
