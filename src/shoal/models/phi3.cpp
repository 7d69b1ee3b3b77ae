// Phi-3 and Phi-4 are Llama with one projection for queries, keys and values, and one for gate and up.
#include "shoal/models/families.h"
#include "shoal/models/gguf_config.h"
#include "shoal/models/llama.h"
#include "shoal/ops/basic.h"

namespace shoal {
namespace {

class Phi3 : public Llama {
 public:
  explicit Phi3(const JsonFields& fields)
      : Llama(fields,
              {.vocabulary = 32064, .context = 4096, .norm_epsilon = 1e-5, .rotary_share = kAnyShare}) {
    // transformers takes this older name for longrope.
    if (rope.kind == "yarn") fields.refuse("rope_scaling", "in Phi-3, call it longrope");
    feed_forward.gate_name = "gate_up_proj";
    feed_forward.up_name = "";
    gguf_architecture = "phi3";
    gguf_pairs_rotary = false;
    for (LayerSettings& layer : layers) layer.attention.window = read_window(fields, 0);
  }

  GgufForm gguf_form() const override {
    GgufForm form = Llama::gguf_form();
    form.names["self_attn.qkv_proj"] = {{"attn_qkv"}};
    form.names["mlp.gate_up_proj"] = {{"ffn_up"}};
    form.settings["attention.sliding_window"] = layers.front().attention.window;
    if (rope.rotary->long_frequencies.empty()) refuse_tuned_rope(form);
    return form;
  }

 private:
  Layer attention(const Scope& scope, const nn::AttentionConfig& config) const override {
    const int64_t queries = config.heads * config.head_dim;
    const int64_t keys = config.kv_heads * config.head_dim;
    // Only equal parts can be split alike.
    const bool splits = queries == keys;
    const nn::Linear qkv(scope / "qkv_proj", sizes.width, queries + 2 * keys,
                         {splits ? Split{Divides::all_heads, false, 3} : Split{}});
    const nn::Linear out(scope / "o_proj", queries, sizes.width,
                         {splits ? Split{Divides::query_heads, true} : Split{}});
    const nn::Attention attend(scope, config);
    return [=](Pass& pass, const Var& x) {
      const Var all = qkv(pass, x);
      const auto parts = splits ? ops::split_columns(pass.tape, all, 3)
                                : ops::split_columns(pass.tape, all, {queries, keys, keys});
      return out(pass, attend(pass, parts[0], parts[1], parts[2]));
    };
  }
};

}  // namespace

std::unique_ptr<Family> read_phi3(const JsonFields& fields) { return std::make_unique<Phi3>(fields); }

void phi3_from_gguf(GgufSource& file) {
  if (file.settings.is_set("attention.sliding_window"))
    file.copy({{"sliding_window", "attention.sliding_window"}});
  file.copy({{"original_max_position_embeddings", "rope.scaling.original_context_length"}});
}

}  // namespace shoal
