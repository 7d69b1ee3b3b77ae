// OLMo 3 norms each branch's output and not its input, and all of a token's queries, or keys, together. Its
// rope is scaled only in the layers without a sliding window.
#include "shoal/models/families.h"
#include "shoal/models/gguf_config.h"
#include "shoal/models/llama.h"

namespace shoal {
namespace {

class Olmo3 : public Llama {
 public:
  explicit Olmo3(const JsonFields& fields)
      : Llama(fields, {.vocabulary = 50304, .norm_epsilon = 1e-5, .rope_theta = std::nullopt}) {
    read_attention_bias(fields);
    norm_both_sides();
    modules.attention_norm = modules.feed_forward_norm = "";
    gguf_architecture = "olmo2";
    gguf_pairs_rotary = false;
    read_layer_types(fields, read_window(fields, 4096), [](int64_t layer) { return (layer + 1) % 4 != 0; });
    // transformers gives `rope_theta` to the full layers alone.
    read_ropes_by_layer_type(fields, 5e5, 5e5);
  }

  GgufForm gguf_form() const override {
    GgufForm form = Llama::gguf_form();
    describe_windows(form, 4);
    form.needs_head = true;
    form.refuse_if(output_bias, "attention_bias in OLMo");
    refuse_tuned_rope(form);
    return form;
  }

  void spell_for_transformers_4(Json& /*config*/) const override {}

 private:
  // The norms reach across heads, so `model` does not split this.
  Layer attention(const Scope& scope, const nn::AttentionConfig& config) const override {
    const int64_t queries = config.heads * config.head_dim;
    const int64_t keys = config.kv_heads * config.head_dim;
    const nn::Linear q(scope / "q_proj", sizes.width, queries, {.bias = qkv_bias});
    const nn::Linear k(scope / "k_proj", sizes.width, keys, {.bias = qkv_bias});
    const nn::Linear v(scope / "v_proj", sizes.width, keys, {.bias = qkv_bias});
    const nn::Linear out(scope / "o_proj", queries, sizes.width, {.bias = output_bias});
    const nn::Norm q_norm(scope / "q_norm", norm_kind, queries, norm_epsilon);
    const nn::Norm k_norm(scope / "k_norm", norm_kind, keys, norm_epsilon);
    const nn::Attention attend(scope, config);
    return [=](Pass& pass, const Var& x) {
      const Var qs = q_norm(pass, q(pass, x));
      const Var ks = k_norm(pass, k(pass, x));
      return out(pass, attend(pass, qs, ks, v(pass, x)));
    };
  }
};

}  // namespace

std::unique_ptr<Family> read_olmo3(const JsonFields& fields) { return std::make_unique<Olmo3>(fields); }

void olmo3_from_gguf(GgufSource& file) {
  file.read_layer_types(4);
  file.read_ropes_by_layer_type({});
}

}  // namespace shoal
