#include "shoal/models/config_spellings.h"

#include "shoal/base/json.h"
#include "shoal/models/families.h"

namespace shoal {
namespace {

// transformers 5 has all in rope_parameters; transformers 4 has rope_theta, and the rest in rope_scaling.
// Where a config has both, rope_scaling wins, but a theta inside either object wins over rope_theta.
Json rope_in_force(const Json& config) {
  const Json scaling = config.value("rope_scaling", Json());
  Json rope = scaling.empty() ? config.value("rope_parameters", Json()) : scaling;
  if (!rope.is_object()) rope = Json::object();
  if (!rope.contains("rope_theta") && config.contains("rope_theta"))
    rope["rope_theta"] = config["rope_theta"];
  return rope;
}

}  // namespace

void spell_rope_as_before(Json& config, Json rope) {
  if (rope.contains("rope_theta")) config["rope_theta"] = rope["rope_theta"];
  rope.erase("rope_theta");
  const bool is_plain = rope.value("rope_type", rope.value("type", Json("default"))) == "default";
  config["rope_scaling"] = is_plain ? Json() : rope;
}

Json& text_config_of(Json& config) { return config.contains("text_config") ? config["text_config"] : config; }

void change_config(Json& config, const Json& changes) {
  const Json::json_pointer by_layer("/rope_parameters/full_attention");
  const bool has_one_rope = !config.contains(by_layer) && !changes.contains(by_layer);
  if (has_one_rope && changes.contains("rope_parameters")) {
    config["rope_parameters"] = rope_in_force(config);
    config.erase("rope_scaling");
  } else if (has_one_rope && config.contains("rope_parameters") &&
             (changes.contains("rope_theta") || changes.contains("rope_scaling"))) {
    spell_rope_as_before(config, rope_in_force(config));
    config.erase("rope_parameters");
  }
  if (changes.contains("num_experts") || changes.contains("num_local_experts")) {
    config.erase("num_experts");
    config.erase("num_local_experts");
  }
  if (changes.contains("tie_word_embeddings")) config.erase("tie_embedding");
  config.update(changes, true);
}

void spell_rope_both_ways(Json& config) {
  if (!config.value("rope_parameters", Json()).is_object()) return;
  Json rope = rope_in_force(config);
  spell_rope_as_before(config, rope);
  config["rope_parameters"] = std::move(rope);
}

void spell_expert_count(Json& config, const char* key) {
  const Json experts = config.value("num_experts", config.value("num_local_experts", Json()));
  if (!experts.is_null()) config[key] = experts;
}

void spell_for_all_versions(Json& json, const ModelConfig& config, DType type) {
  for (const char* key : {"dtype", "torch_dtype"})
    json[key] = text_config_of(json)[key] = torch_name_of(type);
  json["model_type"] = config.model_type;
  for (Json* part : {&json, &text_config_of(json)}) {
    part->erase("quantization_config");
    part->erase("auto_map");  // it names Python files that are not saved
  }
  json["architectures"] = {
      std::ranges::find(kFamilies, config.model_type, &FamilyEntry::model_type)->architecture};
  config.family->spell_for_transformers_4(json);
}

}  // namespace shoal
