// Each block of Nemotron-H is one branch: Mamba-2, attention without positions, a feed-forward layer without
// a gate, or such experts beside a shared one. The experts may work in a narrower space than the stream's.
#include <algorithm>

#include "shoal/models/families.h"
#include "shoal/models/gguf_config.h"
#include "shoal/models/llama.h"
#include "shoal/ops/basic.h"

namespace shoal {
namespace {

// As the letters of hybrid_override_pattern.
constexpr char kMamba = 'M';
constexpr char kAttention = '*';
constexpr char kDense = '-';
constexpr char kExperts = 'E';

std::string read_pattern(const JsonFields& fields) {
  const std::map<std::string, char> letters = {{"mamba", kMamba},         {"linear_attention", kMamba},
                                               {"attention", kAttention}, {"full_attention", kAttention},
                                               {"mlp", kDense},           {"moe", kExperts}};
  std::string key = fields.is_set("layer_types") ? "layer_types" : "layers_block_type";
  std::string pattern;
  for (const std::string& type : fields.texts(key))
    pattern += letters.contains(type) ? letters.at(type) : '?';
  if (pattern.empty()) pattern = fields.text(key = "hybrid_override_pattern", "ME*-");
  if (pattern.empty() || std::ssize(pattern) > kMostLayers ||
      pattern.find_first_not_of("M*-E") != std::string::npos)
    fields.refuse(key, "each layer must be Mamba, attention, an MLP or experts");
  return pattern;
}

class NemotronH : public Llama {
 public:
  explicit NemotronH(const JsonFields& fields)
      : Llama(fields, {.vocabulary = 131072,
                       .context = 4096,
                       .kv_heads = 8,
                       .head_dim = 128,
                       .width = 4096,
                       .inner = 21504,
                       .heads = 32,
                       .layers = 1,
                       .norm_epsilon = 1e-5,
                       .rope_theta = std::nullopt,
                       .activation_key = "mlp_hidden_act",
                       .activation = "relu2",
                       .norm_epsilon_key = "layer_norm_epsilon"}),
        pattern_(read_pattern(fields)),
        mamba_{.taps = fields.size("mamba_d_conv", fields.size("conv_kernel", 4, 64), 64),
               .conv_bias = fields.flag("mamba_conv_bias", fields.flag("use_conv_bias", true)),
               .heads = fields.size("mamba_num_heads", 128),
               .key_heads = fields.size("mamba_n_groups", fields.size("n_groups", 8)),
               .key_dim = fields.size("ssm_state_size", 128),
               .value_dim = fields.size("mamba_head_dim", 64)},
        mamba_bias_(fields.flag("use_bias", false)) {
    check_recurrence(fields, "mamba_num_heads", mamba_,
                     read_nonlinearity(fields, "mamba_hidden_act", "silu"));
    refuse_time_step_limit(fields);
    layers.resize(pattern_.size(), LayerSettings(layers.front()));
    feed_forward.gate_name = std::exchange(feed_forward.up_name, "");
    feed_forward.is_gated = false;
    feed_forward.bias = fields.flag("mlp_bias", false);
    if (pattern_.find(kExperts) != std::string::npos) read_experts(fields);
    for (size_t index = 0; index < layers.size(); ++index)
      layers[index].is_recurrent = pattern_[index] == kMamba;
    modules.embedding = "embeddings";
    modules.final_norm = "norm_f";
    modules.attention_norm = "norm";
    modules.feed_forward = mixture_name = "mixer";
    modules.shared_experts = "mixer.shared_experts";
    names.in_files = {{"model.", "backbone."}};
    names.carried = {"mtp."};
    names.adapts_stacks = true;
    expert_count_key = "n_routed_experts";
    gguf_architecture = mixture.experts > 0 ? "nemotron_h_moe" : "nemotron_h";
    gguf_activation = op::Nonlinearity::relu_squared;
    gguf_pairs_rotary = false;
  }

  GgufForm gguf_form() const override {
    GgufForm form = Llama::gguf_form();
    form.set_mamba2("mixer", mamba_);
    for (const std::string name : {"q_proj", "k_proj", "v_proj", "o_proj"})
      form.names["mixer." + name] = form.names["self_attn." + name];
    form.names["mixer.fc1_latent_proj"] = {{"ffn_latent_down"}};
    form.names["mixer.fc2_latent_proj"] = {{"ffn_latent_up"}};
    form.unadapted = {"ffn_latent_down", "ffn_latent_up"};
    std::vector<int32_t> kv_heads;
    std::vector<int32_t> inner;
    for (const char kind : pattern_) {
      kv_heads.push_back(static_cast<int32_t>(kind == kAttention ? layers.front().attention.kv_heads : 0));
      inner.push_back(static_cast<int32_t>(kind == kDense     ? feed_forward.inner
                                           : kind == kExperts ? mixture.expert.inner
                                                              : 0));
    }
    form.settings["attention.head_count_kv"] = kv_heads;
    form.settings["feed_forward_length"] = inner;
    form.settings["attention.layer_norm_epsilon"] = norm_epsilon;
    form.settings.erase("leading_dense_block_count");
    if (has_latent_) form.settings["moe_latent_size"] = mixture.expert.width;
    form.refuse_if(mixture.experts > 0 && (pattern_.find(kDense) != std::string::npos || feed_forward.bias),
                   "experts beside MLP layers or mlp_bias");
    form.refuse_if(mamba_bias_, "use_bias in Mamba layers");
    return form;
  }

 private:
  // make_block goes by the pattern, so all layers are left marked as having them.
  void read_experts(const JsonFields& fields) {
    read_mixture(fields, fields.size("n_routed_experts", 8, kMostExperts), 2);
    read_sigmoid_routing(fields, "gate.e_score_correction_bias", 0);
    has_latent_ = fields.has("moe_latent_size");
    // A bias after the experts would be in every rank's term of the sum.
    mixture.expert.is_split = !has_latent_ || !feed_forward.bias;
    shared_experts = mixture.expert;
    shared_experts->inner = fields.size("moe_shared_expert_intermediate_size", 7688);
    mixture.router_width = sizes.width;
    mixture.expert.width = fields.size("moe_latent_size", sizes.width);
    mixture.expert.inner = fields.size("moe_intermediate_size", 7688);
    mixture.expert.bias = false;
  }

  Layer experts(const Scope& block) const override {
    if (!has_latent_) return Llama::experts(block);
    const Scope scope = block / "mixer";
    const nn::Linear narrow(scope / "fc1_latent_proj", sizes.width, mixture.expert.width,
                            {.bias = feed_forward.bias});
    const nn::MixtureOfExperts routed(scope, mixture);
    const nn::Linear widen(scope / "fc2_latent_proj", mixture.expert.width, sizes.width,
                           {.bias = feed_forward.bias});
    const nn::GatedFeedForward shared(block / modules.shared_experts, shared_experts.value_or(feed_forward));
    return [=](Pass& pass, const Var& x) {
      const Var first = widen(pass, routed.routed_by(pass, narrow(pass, x), x));
      return ops::add(pass.tape, first, shared(pass, x));
    };
  }

  Layer mixer(const Scope& block, const LayerSettings& layer) const {
    const Scope scope = block / "mixer";
    const char kind = pattern_[&layer - layers.data()];
    if (kind == kAttention) return attention(scope, layer.attention);
    if (kind == kMamba) {
      Layer mamba = nn::mamba2(scope, sizes.width, mamba_, mamba_bias_, norm_epsilon);
      scope.set().linears.back().is_default_target = false;  // PEFT refuses out_proj in this family
      return mamba;
    }
    nn::declare_stateless(scope);
    return kind == kExperts ? experts(block) : nn::GatedFeedForward(scope, feed_forward);
  }

  Block make_block(const Scope& scope, const LayerSettings& layer) const override {
    return {
        scope.path(),
        {{{(scope / "mixer").path()}, norm(scope / "norm"), mixer(scope, layer), {}, {scope / "mixer", 1}}}};
  }

  std::string pattern_;
  nn::RecurrentConfig mamba_;
  bool mamba_bias_;
  bool has_latent_ = false;
};

}  // namespace

std::unique_ptr<Family> read_nemotron_h(const JsonFields& fields) {
  return std::make_unique<NemotronH>(fields);
}

void nemotron_h_from_gguf(GgufSource& file) {
  const bool has_experts = file.settings.is_set("expert_count");
  if (has_experts) file.read_sigmoid_routing();
  const std::vector<int64_t> kv_heads = file.by_layer("attention.head_count_kv");
  const std::vector<int64_t> inner = file.by_layer("feed_forward_length");
  std::string pattern;
  for (int64_t layer = 0; layer < file.layers; ++layer)
    pattern += inner[layer] > 0      ? (has_experts ? kExperts : kDense)
               : kv_heads[layer] > 0 ? kAttention
                                     : kMamba;
  file.config.update(
      {{"hybrid_override_pattern", pattern},
       {"mamba_head_dim", file.settings.size("ssm.inner_size") / file.settings.size("ssm.time_step_rank")},
       {"use_conv_bias", file.has_tensor("ssm_conv1d.bias")},
       {"mlp_bias", file.has_tensor("ffn_down.bias")}});
  file.config.erase("rope_parameters");
  file.copy({{"layer_norm_epsilon", "attention.layer_norm_epsilon"},
             {"layer_norm_epsilon", "attention.layer_norm_rms_epsilon"},
             {"conv_kernel", "ssm.conv_kernel"},
             {"ssm_state_size", "ssm.state_size"},
             {"n_groups", "ssm.group_count"},
             {"mamba_num_heads", "ssm.time_step_rank"},
             {"moe_latent_size", "moe_latent_size"},
             {"moe_shared_expert_intermediate_size", "expert_shared_feed_forward_length"}});
}

}  // namespace shoal
