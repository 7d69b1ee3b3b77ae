// DeepSeek-V3 and GLM-4.7-Flash have latent attention, and experts that are routed by sigmoids, beside shared
// ones.
#include <algorithm>
#include <cmath>

#include "shoal/models/families.h"
#include "shoal/models/gguf_config.h"
#include "shoal/models/latent_attention.h"
#include "shoal/models/llama.h"

namespace shoal {
namespace {

// The values of absent keys.
struct DeepseekDefaults {
  LlamaDefaults llama;
  int64_t query_rank, plain_dim, value_dim;
  int64_t experts, top_k, inner, dense_layers, groups, chosen_groups;
  double routed_scale;
};

class Deepseek : public Llama {
 public:
  Deepseek(const JsonFields& fields, const DeepseekDefaults& usual)
      : Llama(fields, usual.llama),
        latent_{
            .heads = layers.front().attention.heads,
            .query_rank = fields.is_null("q_lora_rank") ? 0 : fields.size("q_lora_rank", usual.query_rank),
            .rank = fields.size("kv_lora_rank", 512, 1 << 12),
            .plain_dim = fields.size("qk_nope_head_dim", usual.plain_dim, 1 << 12),
            .rotary_dim = fields.size("qk_rope_head_dim", 64, 1 << 12),
            .value_dim = fields.size("v_head_dim", usual.value_dim, 1 << 12),
            .bias = fields.flag("attention_bias", false)} {
    read_positions(fields);
    if (fields.text("scoring_func", "sigmoid") != "sigmoid")
      fields.refuse("scoring_func", "only sigmoid is supported");
    read_mixture(fields, fields.size("n_routed_experts", usual.experts, kMostExperts), usual.top_k);
    read_sigmoid_routing(fields, "gate.e_score_correction_bias", usual.dense_layers,
                         {usual.groups, usual.chosen_groups, usual.routed_scale});
    read_shared_experts(fields, usual.inner);
    expert_count_key = "n_routed_experts";
    gguf_architecture = "deepseek2";
    gguf_pairs_rotary = false;
  }

  GgufForm gguf_form() const override {
    GgufForm form = Llama::gguf_form();
    form.set_attention(latent_.heads, 1, latent_.rank + latent_.rotary_dim);
    form.settings["attention.value_length"] = latent_.rank;
    form.settings.insert({{"attention.q_lora_rank", latent_.query_rank},
                          {"attention.kv_lora_rank", latent_.rank},
                          {"attention.key_length_mla", latent_.plain_dim + latent_.rotary_dim},
                          {"attention.value_length_mla", latent_.value_dim}});
    form.names.insert({{"self_attn.q_a_proj", {{"attn_q_a"}}},
                       {"self_attn.q_a_layernorm", {{"attn_q_a_norm"}}},
                       {"self_attn.q_b_proj", {{"attn_q_b"}}},
                       {"self_attn.kv_a_proj_with_mqa", {{"attn_kv_a_mqa"}}},
                       {"self_attn.kv_a_layernorm", {{"attn_kv_a_norm"}}}});
    std::vector<GgufPlace>& places = form.names["self_attn.kv_b_proj"] = {
        {.name = "attn_k_b", .shape = {-1, latent_.rank, latent_.plain_dim}, .turns_stack = true},
        {.name = "attn_v_b", .shape = {-1, latent_.value_dim, latent_.rank}}};
    const int64_t each = latent_.plain_dim + latent_.value_dim;
    for (int64_t row = 0; row < latent_.heads * each; ++row)
      places[row % each < latent_.plain_dim ? 0 : 1].rows.push_back(row);
    form.unadapted = {"attn_q", "attn_q_a", "attn_q_b", "attn_kv_a_mqa", "attn_k_b", "attn_v_b", "output"};
    form.older_names["self_attn.kv_b_proj"] = {{"attn_kv_b"}};
    if (rope.kind == "yarn") {
      form.settings.erase("rope.scaling.attn_factor");
      form.settings["rope.scaling.yarn_log_multiplier"] = 0.1 * sharpening_;
      form.refuse_if(latent_.rotary->scale != 1 || sharpening_ == 0,
                     "yarn without an mscale equal to its mscale_all_dim");
    }
    form.refuse_if(rope.kind != "yarn" && rope.kind != "default",
                   rope.description() + " with latent attention");
    form.refuse_if(!latent_.rotary->interleaved, "rope_interleave turned off");
    form.refuse_if(latent_.bias, "attention_bias with latent attention");
    refuse_tuned_rope(form);
    return form;
  }

 private:
  void read_positions(const JsonFields& fields) {
    const JsonFields own = fields.object(fields.is_set("rope_scaling") ? "rope_scaling" : "rope_parameters");
    rope = read_rope(fields, own, fields.positive("rope_theta", 10000), latent_.rotary_dim, sizes.context);
    if (rope.kind == "longrope") own.refuse("rope_type", "longrope is not supported with latent attention");
    const auto rotary = std::make_shared<nn::RotaryConfig>(*rope.rotary);
    rotary->interleaved = fields.flag("rope_interleave", !fields.is_null("rope_interleave"));
    latent_.rotary = rotary;
    // YaRN sharpens the scores of the part without positions too.
    sharpening_ = rope.kind == "default" ? 0 : own.number("mscale_all_dim", 0);
    const double sharper =
        sharpening_ == 0 ? 1 : 1 + 0.1 * sharpening_ * std::log(std::max(own.positive("factor"), 1.0));
    latent_.scale = static_cast<float>(sharper * sharper / std::sqrt(latent_.plain_dim + latent_.rotary_dim));
  }

  Layer attention(const Scope& scope, const nn::AttentionConfig& /*config*/) const override {
    return nn::latent_attention(scope, sizes.width, latent_);
  }

  nn::LatentConfig latent_;
  double sharpening_ = 0;
};

}  // namespace

std::unique_ptr<Family> read_deepseek_v3(const JsonFields& fields) {
  return std::make_unique<Deepseek>(
      fields, DeepseekDefaults{.llama = {.vocabulary = 129280,
                                         .context = 4096,
                                         .head_dim = 64,
                                         .width = 7168,
                                         .inner = 18432,
                                         .heads = 128,
                                         .layers = 61,
                                         .rope_theta = std::nullopt},
                               .query_rank = 1536,
                               .plain_dim = 128,
                               .value_dim = 128,
                               .experts = 256,
                               .top_k = 8,
                               .inner = 2048,
                               .dense_layers = fields.integer("first_k_dense_replace", 3),
                               .groups = 8,
                               .chosen_groups = 4,
                               .routed_scale = 2.5});
}

std::unique_ptr<Family> read_glm4_moe_lite(const JsonFields& fields) {
  auto model = std::make_unique<Deepseek>(fields, DeepseekDefaults{.llama = {.vocabulary = 154880,
                                                                             .context = 202752,
                                                                             .head_dim = 64,
                                                                             .width = 2048,
                                                                             .inner = 10240,
                                                                             .heads = 20,
                                                                             .layers = 47,
                                                                             .norm_epsilon = 1e-5,
                                                                             .rope_theta = std::nullopt},
                                                                   .query_rank = 768,
                                                                   .plain_dim = 192,
                                                                   .value_dim = 256,
                                                                   .experts = 64,
                                                                   .top_k = 4,
                                                                   .inner = 1536,
                                                                   .dense_layers = 1,
                                                                   .groups = 1,
                                                                   .chosen_groups = 1,
                                                                   .routed_scale = 1.8});
  const std::vector<std::string> types = fields.texts("mlp_layer_types");
  if (!types.empty() && types.size() != model->layers.size())
    fields.refuse("mlp_layer_types", "it must have an entry for each layer");
  for (size_t index = 0; index < types.size(); ++index)
    model->layers[index].has_experts = types[index] == "sparse";
  return model;
}

void deepseek_from_gguf(GgufSource& file) {
  const JsonFields& settings = file.settings;
  if (!file.has_tensor("exp_probs_b.bias"))
    settings.refuse("expert_gating_func", "of this architecture, only DeepSeek-V3's routing is supported");
  file.read_sigmoid_routing();
  Json& config = file.config;
  const int64_t turning = settings.size("rope.dimension_count");
  config.update(
      {{"qk_rope_head_dim", turning},
       {"head_dim", turning},
       {"qk_nope_head_dim",
        settings.size("attention.key_length_mla", settings.size("attention.key_length")) - turning},
       {"v_head_dim", settings.size("attention.value_length_mla", settings.size("attention.value_length"))},
       {"kv_lora_rank", settings.size("attention.kv_lora_rank")},
       {"q_lora_rank",
        settings.is_set("attention.q_lora_rank") ? Json(settings.size("attention.q_lora_rank")) : Json()},
       {"num_key_value_heads", config["num_attention_heads"]}});
  Json& rope = config["rope_parameters"];
  rope.erase("partial_rotary_factor");
  if (settings.is_set("rope.scaling.yarn_log_multiplier"))
    rope["mscale"] = rope["mscale_all_dim"] = 10 * settings.number("rope.scaling.yarn_log_multiplier");
}

}  // namespace shoal
