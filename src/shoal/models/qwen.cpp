// Qwen2 is Llama with biases on queries, keys and values. Qwen3 norms each head's query and key instead, and
// Qwen3-MoE adds experts.
#include <algorithm>

#include "shoal/models/families.h"
#include "shoal/models/gguf_config.h"
#include "shoal/models/llama.h"

namespace shoal {
namespace {

class Qwen : public Llama {
 public:
  Qwen(const JsonFields& fields, int version, int64_t kv_heads, std::optional<int64_t> head_dim)
      : Llama(fields, {151936, 32768, kv_heads, head_dim}),
        window(fields.flag("use_sliding_window", false) ? read_window(fields, 4096) : 0) {
    expert_count_key = "num_experts";
    gguf_pairs_rotary = false;
    qkv_bias = version == 2;
    qk_norm = version == 3;
    if (qk_norm) read_attention_bias(fields);
  }

  GgufForm gguf_form() const override {
    GgufForm form = Llama::gguf_form();
    form.architecture = mixture.experts > 0 ? "qwen3moe" : qk_norm ? "qwen3" : "qwen2";
    const nn::AttentionConfig& first = layers.front().attention;
    refuse_tuned_rope(form);
    form.refuse_if(!qk_norm && first.heads * first.head_dim != sizes.width,
                   "a head_dim other than hidden_size / num_attention_heads in Qwen2");
    form.refuse_if(output_bias, "attention_bias in Qwen3");
    return form;
  }

  int64_t window;
};

// For text alone, its three-part positions are the usual ones.
class Qwen3Vl : public Llama {
 public:
  Qwen3Vl(const JsonFields& fields, const JsonFields& text)
      : Llama(text,
              {.vocabulary = 151936, .context = 128000, .kv_heads = 32, .head_dim = 128, .rope_theta = 5e5}),
        sections_(read_rope_sections(text, rope)),
        deep_layers_(std::ssize(fields.object("vision_config").integers("deepstack_visual_indexes"))) {
    qk_norm = true;
    read_attention_bias(text);
    nest(fields, false, {"visual."});
    gguf_architecture = "qwen3vl";
    gguf_pairs_rotary = false;
  }

  GgufForm gguf_form() const override {
    GgufForm form = Llama::gguf_form();
    form.settings.insert({{"rope.dimension_sections", sections_}, {"n_deepstack_layers", deep_layers_}});
    refuse_tuned_rope(form);
    form.refuse_if(output_bias, "attention_bias in Qwen3");
    return form;
  }

 private:
  // For llama.cpp's images.
  std::vector<int32_t> sections_;
  int64_t deep_layers_;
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

std::unique_ptr<Family> read_qwen3_vl(const JsonFields& fields) {
  return std::make_unique<Qwen3Vl>(fields, fields.object("text_config"));
}

std::unique_ptr<Family> read_qwen3_moe(const JsonFields& fields) {
  auto model = std::make_unique<Qwen>(fields, 3, 4, std::nullopt);
  model->read_mixture(fields, 128, 8);
  model->mixture.renormalize = fields.flag("norm_topk_prob", false);
  model->mixture.expert.inner = fields.size("moe_intermediate_size", 768);
  model->read_sparse_layers(fields);
  for (Llama::LayerSettings& layer : model->layers) layer.attention.window = model->window;
  return model;
}

void qwen_from_gguf(GgufSource& file) {
  if (file.config["model_type"] == "qwen3_vl") {
    file.read_rope_sections();
    file.nest();
  }
  if (file.config["model_type"] != "qwen3_moe") return;
  file.config["norm_topk_prob"] = true;
  file.copy({{"num_experts", "expert_count"},
             {"num_experts_per_tok", "expert_used_count"},
             {"moe_intermediate_size", "expert_feed_forward_length"}});
}

}  // namespace shoal
