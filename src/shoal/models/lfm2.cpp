// LFM2 has a short, doubly gated convolution in place of attention in most layers. LFM2-MoE routes by
// sigmoids.
#include <algorithm>

#include "shoal/models/families.h"
#include "shoal/models/llama.h"
#include "shoal/ops/basic.h"

namespace shoal {
namespace {

class Lfm2 : public Llama {
 public:
  Lfm2(const JsonFields& fields, int64_t inner)
      : Llama(fields, {.vocabulary = 65536,
                       .context = 128000,
                       .kv_heads = 8,
                       .inner = inner,
                       .norm_epsilon = 1e-5,
                       .rope_theta = 1e6,
                       .tied = true,
                       .norm_epsilon_key = "norm_eps"}),
        conv_{sizes.width, fields.size("conv_L_cache", 3, 64), fields.flag("conv_bias", false)} {
    check_recurrence(fields, "conv_L_cache", conv_, feed_forward.function);
    sizes.tied = fields.flag("tie_embedding", sizes.tied);
    qk_norm = true;
    has_gguf_form = false;
    expert_count_key = "num_experts";
    modules = {"operator_norm", "ffn_norm", "embedding_norm", "q_layernorm",
               "k_layernorm",   "out_proj", "feed_forward",   "conv"};
    feed_forward = {"w1", "w3", "w2", sizes.width, feed_forward.inner};
    recurrent_types = {"conv"};
    const std::vector<int64_t> attending = fields.integers("full_attn_idxs");
    for (int64_t index = 0; fields.is_set("full_attn_idxs") && index < std::ssize(layers); ++index)
      layers[index].is_recurrent = std::ranges::count(attending, index) == 0;
    if (fields.is_set("layer_types")) read_layer_types(fields, 0, {});
  }

 private:
  Layer recurrent_layer(const Scope& scope) const override {
    const nn::Linear in(scope / "in_proj", sizes.width, 3 * sizes.width, {.bias = conv_.conv_bias});
    const nn::Recurrence recurrence(scope, "conv", conv_);
    const nn::Linear out(scope / "out_proj", sizes.width, sizes.width, {.bias = conv_.conv_bias});
    return [=](Pass& pass, const Var& x) {
      const std::vector<Var> parts = ops::split_columns(pass.tape, in(pass, x), 3);
      const Var mixed = recurrence.convolve(pass, ops::multiply(pass.tape, parts[2], parts[0]));
      return out(pass, ops::multiply(pass.tape, mixed, parts[1]));
    };
  }

  nn::RecurrentConfig conv_;
};

}  // namespace

std::unique_ptr<Family> read_lfm2(const JsonFields& fields) {
  auto model = std::make_unique<Lfm2>(fields, 12288);
  int64_t& inner = model->feed_forward.inner;
  inner = fields.size("block_ff_dim", inner);
  if (!fields.flag("block_auto_adjust_ff_dim", true)) return model;
  inner = 2 * inner / 3;
  if (fields.is_null("block_ffn_dim_multiplier")) return model;
  const int64_t multiple = fields.size("block_multiple_of", 256);
  inner = static_cast<int64_t>(fields.positive("block_ffn_dim_multiplier", 1) * static_cast<double>(inner));
  inner = (inner + multiple - 1) / multiple * multiple;
  return model;
}

std::unique_ptr<Family> read_lfm2_moe(const JsonFields& fields) {
  auto model = std::make_unique<Lfm2>(fields, 7168);
  model->read_mixture(fields, 32, 4);
  model->read_sigmoid_routing(fields, fields.flag("use_expert_bias", true) ? "expert_bias" : "",
                              fields.integer("num_dense_layers", 2));
  model->mixture.expert.inner = fields.size("moe_intermediate_size", 1792);
  model->mixture_name = "feed_forward";
  model->names.adapts_stacks = true;
  return model;
}

}  // namespace shoal
