#include "shoal/models/config.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "shoal/base/error.h"
#include "shoal/base/wording.h"
#include "shoal/models/families.h"

namespace shoal {
namespace {

constexpr std::array kFamilies = {
    Family{"gpt2", "GPT2LMHeadModel", gpt2_config, build_gpt2},
    Family{"llama", "LlamaForCausalLM", llama_config, build_llama},
    Family{"mistral", "MistralForCausalLM", mistral_config, build_llama},
    Family{"mixtral", "MixtralForCausalLM", mixtral_config, build_llama},
    Family{"qwen2", "Qwen2ForCausalLM", qwen2_config, build_llama},
    Family{"qwen3", "Qwen3ForCausalLM", qwen3_config, build_llama},
    Family{"qwen3_moe", "Qwen3MoeForCausalLM", qwen3_moe_config, build_llama},
};

const Family& family_named_in(const JsonFields& fields) {
  const std::vector<std::string> classes = fields.texts("architectures");
  const std::string architecture = classes.empty() ? "" : classes.front();
  const std::string type = fields.text("model_type", "");
  std::vector<std::string> known;
  for (const Family& family : kFamilies) {
    known.emplace_back(family.model_type);
    if (type.empty() ? architecture != family.architecture : type != family.model_type) continue;
    // A bare LlamaModel or GPT2Model can serve too, if its head is tied.
    const size_t stem = std::min(family.architecture.find("For"), family.architecture.find("LMHead"));
    const std::string bare = std::string(family.architecture.substr(0, stem)) + "Model";
    if (architecture.empty() || architecture == family.architecture || architecture == bare) return family;
    fields.refuse("architectures", fmt::format("a '{}' model must be a {}", type, family.architecture));
  }
  fields.refuse("model_type", fmt::format("{}the supported types are {}{}",
                                          architecture.empty() ? "" : architecture + " is not supported; ",
                                          comma_list(known), did_you_mean(type, known)));
}

void refuse_unsupported_options(const JsonFields& fields) {
  if (fields.is_set("quantization_config")) {
    fields.refuse("quantization_config",
                  "weights stored quantised are not supported: use the original model");
  }
  for (const char* key : {"add_cross_attention", "router_jitter_noise", "use_bidirectional_attention"}) {
    if (fields.is_set(key)) fields.refuse(key, "that option is not supported");
  }
  if (!fields.flag("is_causal", true)) fields.refuse("is_causal", "only causal attention is supported");
}

ModelConfig read_model_config(const JsonFields& fields) {
  const Family& family = family_named_in(fields);
  refuse_unsupported_options(fields);
  ModelConfig result = family.read_config(fields);
  result.family = family.model_type;
  result.init_stddev = static_cast<float>(fields.number("initializer_range", 0.02));
  return result;
}

}  // namespace

int64_t ModelConfig::layers_with_experts() const {
  return std::count_if(layers.begin(), layers.end(),
                       [](const LayerConfig& layer) { return layer.has_experts; });
}

const Family& family_of(const ModelConfig& config) {
  for (const Family& family : kFamilies) {
    if (family.model_type == config.family) return family;
  }
  fail("there is no model family '{}'", config.family);
}

ModelConfig parse_model_config(const Json& config, const std::string& where) {
  return read_model_config(JsonFields(config, where));
}

std::optional<std::vector<std::string>> keys_read_from(const Json& config) try {
  std::vector<std::string> keys;
  read_model_config(JsonFields(config, "", &keys));
  return keys;
} catch (const InputError&) {
  return std::nullopt;
}

ModelConfig read_llama_like(const JsonFields& fields, const LlamaDefaults& defaults) {
  ModelConfig config;
  config.vocabulary = fields.size("vocab_size", defaults.vocabulary);
  config.width = fields.size("hidden_size");
  config.context = fields.size("max_position_embeddings", defaults.context, 1 << 30);
  config.heads = fields.size("num_attention_heads", {}, 1 << 12);
  const std::string kv_key = "num_key_value_heads";
  config.kv_heads =
      fields.size(kv_key, fields.is_null(kv_key) ? config.heads : defaults.kv_heads.value_or(config.heads));
  if (config.heads % config.kv_heads != 0) {
    fields.refuse(kv_key,
                  fmt::format("{} does not divide the {} attention heads", config.kv_heads, config.heads));
  }
  config.head_dim = fields.size("head_dim", defaults.head_dim.value_or(config.width / config.heads), 1 << 12);
  if (config.head_dim % 2 != 0)
    fields.refuse("head_dim", fmt::format("a head's size, {}, must be even", config.head_dim));
  config.layers.assign(fields.size("num_hidden_layers", {}, kMostLayers),
                       {.attention_scale = static_cast<float>(1 / std::sqrt(config.head_dim))});
  config.norm_epsilon = static_cast<float>(fields.positive("rms_norm_eps", defaults.norm_epsilon));
  config.tied = fields.flag("tie_word_embeddings", false);
  config.rotary = read_rotary(fields, config, defaults.rope_theta);
  config.feed_forward = {config.width, fields.size("intermediate_size"),
                         read_nonlinearity(fields, "hidden_act", "silu")};
  return config;
}

op::Nonlinearity read_nonlinearity(const JsonFields& fields, const std::string& key,
                                   const std::string& fallback) {
  using enum op::Nonlinearity;
  const std::map<std::string, op::Nonlinearity> by_name = {
      {"silu", silu},           {"swish", silu},
      {"relu", relu},           {"gelu", gelu},
      {"gelu_python", gelu},    {"gelu_new", gelu_tanh},
      {"gelu_fast", gelu_tanh}, {"gelu_pytorch_tanh", gelu_tanh}};
  const auto found = by_name.find(fields.text(key, fallback));
  if (found == by_name.end()) fields.refuse(key, "only silu, relu and the forms of gelu are supported");
  return found->second;
}

int64_t read_window_size(const JsonFields& fields, int64_t fallback) {
  if (fields.is_null("sliding_window") || fields.integer("sliding_window", fallback) == 0) return 0;
  return fields.size("sliding_window", fallback, int64_t{1} << 40);
}

void read_windows(const JsonFields& fields, int64_t window, int64_t first_layer, ModelConfig& config) {
  const std::vector<std::string> types = fields.texts("layer_types");
  if (!types.empty() && types.size() != config.layers.size()) {
    fields.refuse("layer_types",
                  fmt::format("it must have an entry for each of the {} layers", config.layers.size()));
  }
  for (int64_t layer = 0; layer < std::ssize(config.layers); ++layer) {
    const bool slides = types.empty() ? layer >= first_layer : types[layer] == "sliding_attention";
    if (!types.empty() && !slides && types[layer] != "full_attention") {
      fields.refuse("layer_types", fmt::format("'{}' is not supported", types[layer]));
    }
    if (!types.empty() && slides && window == 0) {
      fields.refuse("layer_types", "sliding layers need a sliding_window that is in use");
    }
    config.layers[layer].window = slides ? window : 0;
  }
}

void read_mixture(const JsonFields& fields, int64_t default_experts, int64_t default_top_k,
                  ModelConfig& config) {
  nn::MixtureConfig& mixture = config.mixture;
  mixture.experts = fields.size(
      "num_experts", fields.size("num_local_experts", default_experts, kMostExperts), kMostExperts);
  if (mixture.experts != fields.integer("num_local_experts", mixture.experts)) {
    fields.refuse("num_local_experts", "it must equal num_experts");
  }
  mixture.top_k = fields.size("num_experts_per_tok", default_top_k, mixture.experts);
  mixture.expert = config.feed_forward;
  config.balance_coefficient = fields.number("router_aux_loss_coef", 0.001);
}

}  // namespace shoal
