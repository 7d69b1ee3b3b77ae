// Qwen2 is Llama with biases on queries, keys and values. Qwen3 norms each head's query and key instead, and
// Qwen3-MoE adds experts.
#include <algorithm>

#include "shoal/models/config_spellings.h"
#include "shoal/models/families.h"
#include "shoal/models/llama.h"

namespace shoal {
namespace {

class Qwen : public Llama {
 public:
  Qwen(const JsonFields& fields, int version, int64_t kv_heads, std::optional<int64_t> head_dim)
      : Llama(fields, {151936, 32768, kv_heads, head_dim}),
        window(fields.flag("use_sliding_window", false) ? read_window(fields, 4096) : 0) {
    qkv_bias = version == 2;
    qk_norm = version == 3;
    if (qk_norm) read_attention_bias(fields);
  }

  GgufForm gguf_form() const override {
    GgufForm form = Llama::gguf_form();
    form.architecture = mixture.experts > 0 ? "qwen3moe" : qk_norm ? "qwen3" : "qwen2";
    form.paired_head_size = 0;
    const nn::AttentionConfig& attention = layers.front().attention;
    form.refuse_if(rope.is_tuned, rope.description() + " in Qwen");
    form.refuse_if(!qk_norm && attention.heads * attention.head_dim != sizes.width,
                   "a head_dim other than hidden_size / num_attention_heads in Qwen2");
    form.refuse_if(output_bias, "attention_bias in Qwen3");
    if (mixture.experts == 0) return form;
    form.refuse_if(!mixture.renormalize, "norm_topk_prob turned off");
    form.refuse_if(!std::ranges::all_of(layers, &LayerSettings::has_experts),
                   "layers without experts (mlp_only_layers, decoder_sparse_step)");
    return form;
  }

  void spell_for_transformers_4(Json& config) const override {
    spell_rope_both_ways(config);
    spell_expert_count(config, "num_experts");
  }

  int64_t window;
};

std::unique_ptr<Family> read_dense_qwen(const JsonFields& fields, int version,
                                        std::optional<int64_t> head_dim) {
  auto model = std::make_unique<Qwen>(fields, version, 32, head_dim);
  const int64_t first_sliding = fields.integer("max_window_layers", 28);
  model->read_layer_types(fields, model->window, [&](int64_t layer) { return layer >= first_sliding; });
  return model;
}

}  // namespace

std::unique_ptr<Family> read_qwen2(const JsonFields& fields) { return read_dense_qwen(fields, 2, {}); }
std::unique_ptr<Family> read_qwen3(const JsonFields& fields) { return read_dense_qwen(fields, 3, 128); }

std::unique_ptr<Family> read_qwen3_moe(const JsonFields& fields) {
  auto model = std::make_unique<Qwen>(fields, 3, 4, std::nullopt);
  model->read_mixture(fields, 128, 8);
  model->mixture.renormalize = fields.flag("norm_topk_prob", false);
  model->mixture.expert.inner = fields.size("moe_intermediate_size", 768);
  const int64_t every = fields.size("decoder_sparse_step", 1);
  const std::vector<int64_t> dense = fields.integers("mlp_only_layers");
  for (int64_t index = 0; index < std::ssize(model->layers); ++index) {
    model->layers[index].attention.window = model->window;
    model->layers[index].has_experts = (index + 1) % every == 0 && std::ranges::count(dense, index) == 0;
  }
  return model;
}

}  // namespace shoal
