// GLM-4.5 is Llama with partial rotary, and with experts that are routed by sigmoids, beside shared ones.
#include "shoal/base/error.h"
#include "shoal/models/families.h"
#include "shoal/models/llama.h"
#include "shoal/ops/basic.h"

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
    has_gguf_form = false;
    read_mixture(fields, fields.size("n_routed_experts", 128, kMostExperts), 8);
    read_sigmoid_routing(fields, "gate.e_score_correction_bias", fields.integer("first_k_dense_replace", 1));
    mixture.expert.inner = fields.size("moe_intermediate_size", 1408);
    shared_ = mixture.expert;
    shared_.inner *= fields.size("n_shared_experts", 1, kMostExperts);
    // The layer for multi-token prediction follows the last.
    names.carried = {fmt::format("model.layers.{}.", layers.size())};
  }

 private:
  Branch feed_forward_branch(const Scope& block, const LayerSettings& layer) const override {
    Branch branch = Llama::feed_forward_branch(block, layer);
    if (!layer.has_experts) return branch;
    branch.layer = [experts = branch.layer,
                    shared = nn::GatedFeedForward(block / "mlp" / "shared_experts", shared_)](Pass& pass,
                                                                                              const Var& x) {
      const Var routed = experts(pass, x);
      return ops::add(pass.tape, routed, shared(pass, x));
    };
    return branch;
  }

  nn::GatedConfig shared_;
};

}  // namespace

std::unique_ptr<Family> read_glm4_moe(const JsonFields& fields) { return std::make_unique<Glm4Moe>(fields); }

}  // namespace shoal
