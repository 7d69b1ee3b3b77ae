// GLM-4.5 is Llama with partial rotary, and with experts that are routed by sigmoids, beside shared ones.
#include "shoal/models/families.h"
#include "shoal/models/gguf_config.h"
#include "shoal/models/llama.h"

namespace shoal {
namespace {

class Glm4Moe : public Llama {
 public:
  explicit Glm4Moe(const JsonFields& fields)
      : Llama(fields, {.vocabulary = 151552,
                       .context = 131072,
                       .kv_heads = 8,
                       .norm_epsilon = 1e-5,
                       .rotary_share = 0.5}) {
    qkv_bias = fields.flag("attention_bias", false);
    qk_norm = fields.flag("use_qk_norm", false);
    read_mixture(fields, fields.size("n_routed_experts", 128, kMostExperts), 8);
    read_sigmoid_routing(fields, "gate.e_score_correction_bias", fields.integer("first_k_dense_replace", 1));
    read_shared_experts(fields, 1408);
    gguf_architecture = "glm4moe";
    gguf_pairs_rotary = false;
  }

  GgufForm gguf_form() const override {
    GgufForm form = Llama::gguf_form();
    form.names[modules.feed_forward_norm] = {{"post_attention_norm"}};
    refuse_tuned_rope(form);
    return form;
  }
};

}  // namespace

std::unique_ptr<Family> read_glm4_moe(const JsonFields& fields) { return std::make_unique<Glm4Moe>(fields); }

void glm4_moe_from_gguf(GgufSource& file) {
  file.read_sigmoid_routing();
  file.config["attention_bias"] = file.has_tensor("attn_q.bias");
  file.config["use_qk_norm"] = file.has_tensor("attn_q_norm.weight");
  file.config["rope_parameters"].emplace("partial_rotary_factor", 1.0);
}

}  // namespace shoal
