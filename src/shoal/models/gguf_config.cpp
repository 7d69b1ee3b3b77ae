#include "shoal/models/gguf_config.h"

#include <algorithm>
#include <cmath>

#include "shoal/base/error.h"
#include "shoal/base/wording.h"
#include "shoal/models/families.h"
#include "shoal/models/rope.h"
#include "shoal/tensor/host_matrix.h"

namespace shoal {
namespace {

// The tensors' shapes say the same, or they concern images or embeddings.
constexpr auto kIdleKeys = std::to_array<std::string_view>(
    {"vocab_size", "attention.value_length", "attention.value_length_swa", "attention.layer_norm_epsilon",
     "rope.dimension_count_swa", "rope.scaling.finetuned", "expert_count", "expert_used_count",
     "expert_feed_forward_length", "expert_shared_count", "expert_shared_feed_forward_length",
     "expert_group_count", "expert_group_used_count", "n_deepstack_layers", "use_parallel_residual",
     "pooling_type"});

constexpr float kNeverTurns = 1e20F;  // as a frequency's divisor

// Llama 3's scaling is stored as what it does to each frequency.
Json rope_of_divisors(const Json& plain, const std::vector<float>& divisors, int64_t context) {
  Json rope = plain;
  rope.update({{"rope_type", "llama3"},
               {"factor", std::round(divisors.back())},
               {"low_freq_factor", 1.0},
               {"high_freq_factor", 4.0},
               {"original_max_position_embeddings", 8192}});
  if (divisors.back() >= 1 && divisors.back() < kNeverTurns && !plain.contains("attention_factor")) {
    const JsonFields fields(rope, "rope_freqs.weight");
    const std::vector<float> usual =
        read_rope(fields, fields, 0, 2 * std::ssize(divisors), context).divisors();
    if (std::ranges::equal(usual, divisors, [](float a, float b) { return std::abs(a - b) <= 1e-5F * b; }))
      return rope;
  }
  rope = plain;
  rope.update({{"rope_type", "longrope"},
               {"short_factor", divisors},
               {"long_factor", divisors},
               {"factor", 1.0},
               {"original_max_position_embeddings", context}});
  return rope;
}

}  // namespace

GgufSource::GgufSource(const JsonFields& fields, const NamedTensors& tensors)
    : settings(fields),
      layers(fields.size("block_count", {}, kMostLayers) - fields.integer("nextn_predict_layers", 0)),
      tensors_(tensors) {
  if (layers < 1 || layers > kMostLayers) fields.refuse("nextn_predict_layers", "it must leave some layers");
  if (const std::string next = fmt::format("blk.{}.", fields.integer("block_count", 0));
      std::ranges::any_of(tensors, [&](const auto& entry) { return entry.first.starts_with(next); }))
    fields.refuse("block_count", fmt::format("the file also has tensors named {}*", next));
  const auto table = tensors.find("token_embd.weight");
  if (table == tensors.end())
    fields.refuse("embedding_length", "the file has no token_embd.weight to go with it");
  const int64_t width = fields.size("embedding_length");
  const int64_t heads = std::ranges::max(by_layer("attention.head_count"));
  if (heads < 1) fields.refuse("attention.head_count", "it must be positive");
  const int64_t kv_heads = std::ranges::max(by_layer("attention.head_count_kv"));
  config = {{"vocab_size", table->second.shape[0]},
            {"hidden_size", width},
            {"num_hidden_layers", layers},
            {"num_attention_heads", heads},
            {"num_key_value_heads", kv_heads > 0 ? kv_heads : heads},
            {"head_dim", fields.size("attention.key_length", width / heads)},
            {"max_position_embeddings", fields.size("context_length", {}, 1 << 30)},
            {"tie_word_embeddings", !tensors.contains("output.weight")},
            {"pad_token_id", nullptr},
            {"attention_bias", has_tensor("attn_output.bias")}};
  if (const int64_t inner = std::ranges::max(by_layer("feed_forward_length")); inner > 0)
    config["intermediate_size"] = inner;
  if (!fields.has("attention.layer_norm_epsilon")) fields.positive("attention.layer_norm_rms_epsilon");
  copy({{"rms_norm_eps", "attention.layer_norm_rms_epsilon"}});
  if (!fields.flag("attention.causal", true))
    fields.refuse("attention.causal", "only causal attention is supported");
  config["rope_parameters"] = rope();
}

Json GgufSource::rope() const {
  Json rope = {{"rope_type", "default"}, {"rope_theta", settings.positive("rope.freq_base", 10000)}};
  const auto head_dim = config["head_dim"].get<int64_t>();
  const auto context = config["max_position_embeddings"].get<int64_t>();
  if (const int64_t turning = settings.size("rope.dimension_count", head_dim); turning != head_dim) {
    const double share = static_cast<double>(turning) / static_cast<double>(head_dim);
    rope["partial_rotary_factor"] = share * static_cast<double>(head_dim) < static_cast<double>(turning)
                                        ? std::nextafter(share, 2)
                                        : share;
  }
  const double factor = settings.number("rope.scaling.factor", settings.number("rope.scale_linear", 0));
  const std::string kind = settings.text("rope.scaling.type", "linear");
  const int64_t original = settings.size("rope.scaling.original_context_length", context, 1 << 30);
  double sharpening = settings.positive("rope.scaling.attn_factor", 1);
  if (factor != 0 && kind != "none" && kind != "longrope")
    rope.update({{"rope_type", kind}, {"factor", factor}});
  if (rope["rope_type"] == "yarn") {
    rope.update({{"original_max_position_embeddings", original},
                 {"beta_fast", settings.positive("rope.scaling.yarn_beta_fast", 32)},
                 {"beta_slow", settings.positive("rope.scaling.yarn_beta_slow", 1)}});
    if (sharpening != 1) sharpening *= 1 + 0.1 * std::log(std::max(factor, 1.0));
  }
  if (sharpening != 1) rope["attention_factor"] = sharpening;
  if (const std::vector<float> divisors = constant("rope_freqs.weight"); !divisors.empty())
    return rope_of_divisors(rope, divisors, context);
  if (const std::vector<float> divisors = constant("rope_factors_long.weight"); !divisors.empty()) {
    rope.update({{"rope_type", "longrope"},
                 {"short_factor", constant("rope_factors_short.weight")},
                 {"long_factor", divisors},
                 {"attention_factor", sharpening},
                 {"original_max_position_embeddings", original}});
  }
  return rope;
}

bool GgufSource::has_tensor(std::string_view ending) const {
  return std::ranges::any_of(tensors_, [&](const auto& entry) { return entry.first.ends_with(ending); });
}

std::vector<float> GgufSource::constant(const std::string& name) const {
  constexpr int64_t kMostValues = 1 << 12;
  const auto found = tensors_.find(name);
  if (found == tensors_.end() || found->second.bytes.empty() ||
      element_count(found->second.shape) > kMostValues)
    return {};
  return float_values(found->second);
}

std::vector<int64_t> GgufSource::by_layer(const std::string& key) const {
  std::vector<int64_t> values = settings.integers(key);
  if (values.size() > 1 && std::ssize(values) < layers)
    settings.refuse(key, "it must have an entry for each layer");
  values.resize(layers, values.empty() ? 0 : values[0]);
  return values;
}

void GgufSource::copy(std::initializer_list<std::pair<const char*, const char*>> keys) {
  for (const auto& [ours, theirs] : keys) {
    if (const Json* value = settings.find(theirs)) config[ours] = *value;
  }
}

void GgufSource::read_layer_types(int64_t period, int64_t window, const char* recurrent) {
  const std::string key = "attention.sliding_window_pattern";
  const bool is_listed = settings.has(key) && settings.find(key)->is_array();
  const std::vector<int64_t> slides = is_listed ? by_layer(key) : std::vector<int64_t>();
  if (!is_listed) period = settings.size(key, period);
  window = settings.integer("attention.sliding_window", window);
  const std::vector<int64_t> kv_heads = by_layer("attention.head_count_kv");
  Json& types = config["layer_types"] = Json::array();
  for (int64_t layer = 0; layer < layers; ++layer) {
    const bool is_sliding = window > 0 && (is_listed ? slides[layer] != 0 : (layer + 1) % period != 0);
    if (recurrent != nullptr && kv_heads[layer] == 0) {
      types.push_back(recurrent);
    } else {
      types.push_back(is_sliding ? "sliding_attention" : "full_attention");
    }
  }
  if (window > 0) config["sliding_window"] = window;
}

void GgufSource::read_ropes_by_layer_type(std::optional<double> sliding_theta) {
  const Json full = config["rope_parameters"];
  const double theta = settings.positive(
      "rope.freq_base_swa",
      settings.positive("rope.local.freq_base", sliding_theta.value_or(full["rope_theta"].get<double>())));
  config["rope_parameters"] = {{"full_attention", full},
                               {"sliding_attention", {{"rope_type", "default"}, {"rope_theta", theta}}}};
}

void GgufSource::read_proportional_rope() {
  const std::vector<float> divisors = constant("rope_freqs.weight");
  const auto turning = std::ranges::count_if(divisors, [](float divisor) { return divisor < kNeverTurns; });
  Json& rope = config["rope_parameters"];
  rope = {{"rope_type", "proportional"}, {"rope_theta", rope["rope_theta"]}};
  if (turning > 0)
    rope["partial_rotary_factor"] = static_cast<double>(turning) / static_cast<double>(divisors.size());
  if (turning > 0 && divisors[0] != 1) rope["factor"] = divisors[0];
}

void GgufSource::read_rope_sections() {
  std::vector<int64_t> sections = settings.integers("rope.dimension_sections");
  if (sections.size() < 3) return;
  sections.resize(3);
  config["rope_parameters"].update({{"mrope_section", sections}, {"mrope_interleaved", true}});
}

void GgufSource::read_sigmoid_routing() {
  config.update({{"n_group", std::max<int64_t>(settings.integer("expert_group_count", 1), 1)},
                 {"topk_group", std::max<int64_t>(settings.integer("expert_group_used_count", 1), 1)},
                 {"first_k_dense_replace", settings.integer("leading_dense_block_count", 0)},
                 {"norm_topk_prob", settings.flag("expert_weights_norm", false)},
                 {"routed_scaling_factor", settings.positive("expert_weights_scale", 1)}});
  copy({{"n_routed_experts", "expert_count"},
        {"num_experts_per_tok", "expert_used_count"},
        {"moe_intermediate_size", "expert_feed_forward_length"},
        {"n_shared_experts", "expert_shared_count"}});
  if (settings.integer("expert_gating_func", kGgufSigmoid) != kGgufSigmoid)
    settings.refuse("expert_gating_func", "only routing by sigmoids is supported in this family");
}

void GgufSource::nest() {
  const Json type = config["model_type"];
  config.erase("model_type");
  config = {
      {"model_type", type}, {"tie_word_embeddings", config["tie_word_embeddings"]}, {"text_config", config}};
}

Json config_from_gguf(const std::string& architecture, const Json& settings, const NamedTensors& tensors,
                      const std::string& where, std::vector<std::string>& unread) {
  const auto* entry = std::ranges::find(kGgufArchitectures, architecture, &GgufArchitecture::name);
  if (entry == kGgufArchitectures.end()) {
    std::vector<std::string> known(kGgufArchitectures.size());
    std::ranges::transform(kGgufArchitectures, known.begin(), &GgufArchitecture::name);
    fail_input("{}: the architecture '{:.100}' is not supported; shoal has {}", where, architecture,
               comma_list(known));
  }
  std::vector<std::string> asked;
  const JsonFields fields(settings, where, &asked);
  GgufSource source(fields, tensors);
  source.config["model_type"] = entry->model_type;
  entry->read(source);
  // The converter copies this from a config. llama.cpp never reads it, and takes YaRN's usual one.
  const std::string copied = "rope.scaling.yarn_attn_factor";
  const double usual = 1 + 0.1 * std::log(std::max(fields.number("rope.scaling.factor", 1), 1.0));
  if (std::abs(JsonFields(settings, where).number(copied, usual) - usual) < 1e-3) asked.push_back(copied);
  for (const auto& [key, value] : settings.items()) {
    if (std::ranges::count(asked, key) + std::ranges::count(kIdleKeys, key) == 0) unread.push_back(key);
  }
  return source.config;
}

}  // namespace shoal
