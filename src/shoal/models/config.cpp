#include "shoal/models/config.h"

#include <algorithm>
#include <map>

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/base/wording.h"
#include "shoal/models/families.h"
#include "shoal/models/stored_quantization.h"

namespace shoal {
namespace {

const FamilyEntry& family_named_in(const JsonFields& fields) {
  const std::vector<std::string> classes = fields.texts("architectures");
  const std::string architecture = classes.empty() ? "" : classes.front();
  const std::string type = fields.text("model_type", "");
  std::vector<std::string> known;
  for (const FamilyEntry& family : kFamilies) {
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
  check_stored_quantization(fields);
  for (const char* key : {"add_cross_attention", "router_jitter_noise", "use_bidirectional_attention"}) {
    if (fields.is_set(key) && *fields.find(key) != "vision")
      fields.refuse(key, "that option is not supported");
  }
  if (!fields.flag("is_causal", true)) fields.refuse("is_causal", "only causal attention is supported");
}

std::unique_ptr<Family> read_family(const FamilyEntry& entry, const JsonFields& fields) {
  refuse_unsupported_options(fields);
  refuse_unsupported_options(fields.object("text_config"));
  return entry.read(fields);
}

void outline_blocks(ModelConfig& config) {
  ParameterSet set;
  const Network network = config.family->build(config, set);
  auto attention = set.attentions.begin();
  auto mixture = set.mixtures.begin();
  auto linear = set.linears.begin();
  while (!lies_under(linear->path, network.blocks.front().path)) ++linear;  // the embedding's own
  for (const Block& block : network.blocks) {
    BlockOutline& outline = config.layers.emplace_back(BlockOutline{*attention++});
    if (mixture != set.mixtures.end() && lies_under(mixture->path, block.path)) {
      outline.router = mixture->router->path;
      config.experts = std::ssize(mixture->down);
      config.top_k = mixture++->top_k;
    }
    for (; linear != set.linears.end() && lies_under(linear->path, block.path); ++linear) {
      const int64_t count = linear->is_router() ? 0 : element_count(linear->weight->shape);
      outline.weights +=
          {count, linear->expert >= 0 ? count : 0, linear->expert < config.top_k ? count : 0, count};
    }
  }
}

int64_t fewest(const std::vector<BlockOutline>& layers, int64_t AttentionSite::* count) {
  int64_t least = INT32_MAX;
  for (const BlockOutline& layer : layers) {
    if (!layer.attention.is_recurrent() && layer.attention.heads > 0)
      least = std::min(least, layer.attention.*count);
  }
  return least < INT32_MAX ? least : 1;
}

}  // namespace

void WeightCounts::operator+=(const WeightCounts& other) {
  *this = {all + other.all, experts + other.experts, active + other.active, std::max(largest, other.largest)};
}

int64_t ModelConfig::layers_with_experts() const {
  return std::ranges::count_if(layers, &BlockOutline::has_experts);
}
bool ModelConfig::is_recurrent() const {
  return std::ranges::any_of(layers, &AttentionSite::is_recurrent, &BlockOutline::attention);
}
int64_t ModelConfig::heads() const { return fewest(layers, &AttentionSite::heads); }
int64_t ModelConfig::kv_heads() const { return fewest(layers, &AttentionSite::kv_heads); }

WeightCounts ModelConfig::weights() const {
  const int64_t table = vocabulary * width;
  WeightCounts counts{tied ? table : 2 * table, 0, table, table};
  for (const BlockOutline& layer : layers) counts += layer.weights;
  return counts;
}

ModelConfig parse_model_config(const Json& json, const std::string& where) {
  const JsonFields fields(json, where);
  const FamilyEntry& entry = family_named_in(fields);
  const std::shared_ptr<const Family> family = read_family(entry, fields);
  ModelConfig config{family->sizes, std::string(entry.model_type), family};
  outline_blocks(config);
  if (config.is_recurrent()) config.refused_axes["seq"] = "its recurrent layers need whole sequences";
  return config;
}

std::optional<std::vector<std::string>> keys_read_from(const Json& config) try {
  std::vector<std::string> keys;
  const JsonFields fields(config, "", &keys);
  read_family(family_named_in(fields), fields);
  return keys;
} catch (const InputError&) {
  return std::nullopt;
}

op::Nonlinearity read_nonlinearity(const JsonFields& fields, const std::string& key,
                                   const std::string& fallback) {
  using enum op::Nonlinearity;
  const std::map<std::string, op::Nonlinearity> by_name = {
      {"silu", silu},          {"swish", silu},          {"relu", relu},
      {"gelu", gelu},          {"gelu_python", gelu},    {"gelu_new", gelu_tanh},
      {"relu2", relu_squared}, {"gelu_fast", gelu_tanh}, {"gelu_pytorch_tanh", gelu_tanh}};
  const auto found = by_name.find(fields.text(key, fallback));
  if (found == by_name.end())
    fields.refuse(key, "only silu, relu, relu2 and the forms of gelu are supported");
  return found->second;
}

void check_recurrence(const JsonFields& fields, const std::string& heads_key,
                      const nn::RecurrentConfig& config, op::Nonlinearity function) {
  if (config.taps < 2) fields.refuse(heads_key, "the layer's convolution must span at least two tokens");
  if (config.heads > 0 && config.heads % config.key_heads != 0)
    fields.refuse(heads_key,
                  fmt::format("{} heads cannot share {} keys equally", config.heads, config.key_heads));
  if (function != op::Nonlinearity::silu) fields.refuse("hidden_act", "recurrent layers take only silu");
}

void refuse_time_step_limit(const JsonFields& fields) {
  if (!fields.is_set("time_step_limit")) return;
  // transformers writes infinity as {"__float__": "Infinity"}.
  const Json& limit = *fields.find("time_step_limit");
  if (!limit.is_array() || limit.size() != 2 || limit[0] != 0 || (limit[1].is_number() && limit[1] < 1e30))
    fields.refuse("time_step_limit", "only no limit is supported");
}

float read_init_stddev(const JsonFields& fields) {
  return static_cast<float>(fields.number("initializer_range", 0.02));
}

}  // namespace shoal
