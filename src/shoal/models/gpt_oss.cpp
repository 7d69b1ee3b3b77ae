// gpt-oss has attention sinks, a sliding window in every other layer, and experts with biases and clamped
// gates.
#include "shoal/models/families.h"
#include "shoal/models/gguf_config.h"
#include "shoal/models/llama.h"

namespace shoal {
namespace {

constexpr op::ClampedGate kUsualClamp{7, 1.702F};

class GptOss : public Llama {
 public:
  explicit GptOss(const JsonFields& fields)
      : Llama(
            fields,
            {.vocabulary = 201088,
             .context = 131072,
             .kv_heads = 8,
             .head_dim = 64,
             .width = 2880,
             .inner = 2880,
             .heads = 64,
             .layers = 36,
             .norm_epsilon = 1e-5,
             .rope_theta = 150000,
             .rope =
                 R"({"rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096})"}) {
    qkv_bias = output_bias = fields.flag("attention_bias", true);
    read_layer_types(fields, read_window(fields, 128), [](int64_t layer) { return layer % 2 == 0; });
    for (LayerSettings& layer : layers) layer.attention.has_sinks = true;
    feed_forward.function = op::Nonlinearity::silu;  // whatever hidden_act says
    feed_forward.bias = true;
    feed_forward.clamp = {static_cast<float>(fields.positive("swiglu_limit", kUsualClamp.limit)),
                          static_cast<float>(fields.positive("swiglu_alpha", kUsualClamp.sharpness))};
    read_mixture(fields, 128, 4);
    mixture.router_name = "router";
    mixture.router_bias = true;
    names.stacks_experts = names.interleaves_experts = true;
    gguf_architecture = "gpt-oss";
    gguf_pairs_rotary = false;
  }

  GgufForm gguf_form() const override {
    GgufForm form = Llama::gguf_form();
    if (rope.kind == "yarn" && rope.has_usual_ramp) {
      Rope plain = rope;
      plain.is_tuned = false;
      form.constants.clear();
      form.settings.erase("rope.scaling.attn_factor");
      plain.describe(form);
      form.settings[kTruncateKey] = !rope.is_tuned;
      if (rope.is_tuned)
        form.approximation = "rounds the ends of YaRN's ramp, which changes a few frequencies slightly";
    } else {
      refuse_tuned_rope(form);
    }
    describe_windows(form, 2);
    form.needs_head = true;
    form.names[modules.feed_forward_norm] = {{"post_attention_norm"}};
    form.names["self_attn.sinks"] = {{"attn_sinks.weight"}};
    form.refuse_if(!output_bias, "attention_bias turned off in gpt-oss");
    form.refuse_if(feed_forward.clamp.limit != kUsualClamp.limit ||
                       feed_forward.clamp.sharpness != kUsualClamp.sharpness,
                   "an unusual swiglu_limit or swiglu_alpha");
    return form;
  }

  static constexpr const char* kTruncateKey = "rope.scaling.yarn_truncate";  // shoal's own
};

}  // namespace

std::unique_ptr<Family> read_gpt_oss(const JsonFields& fields) { return std::make_unique<GptOss>(fields); }

void gpt_oss_from_gguf(GgufSource& file) {
  file.read_layer_types(2);
  file.copy({{"num_local_experts", "expert_count"},
             {"num_experts_per_tok", "expert_used_count"},
             {"intermediate_size", "expert_feed_forward_length"}});
  Json& rope = file.config["rope_parameters"];
  if (rope["rope_type"] == "yarn") rope["truncate"] = file.settings.flag(GptOss::kTruncateKey, false);
}

}  // namespace shoal
