#include "shoal/formats/peft.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/base/json_fields.h"
#include "shoal/tensor/host_matrix.h"

namespace shoal {
namespace {

constexpr std::string_view kBaseQuantizationFile = "base_quantization.json";
constexpr const char* kTokensKey = "trainable_token_indices";

// PEFT keeps gaining options, so any that is set and is not known to be harmless is refused.
void refuse_unknown_options(const JsonFields& fields) {
  const std::set<std::string> understood = {
      "r", "lora_alpha", "use_rslora", "rank_pattern", "alpha_pattern", "peft_type", "bias",
      "init_lora_weights", "base_model_name_or_path", "revision", "task_type", "fan_in_fan_out", "use_dora",
      "modules_to_save", kTokensKey, "ensure_weight_tying",
      // The tensors say which layers are adapted.
      "target_modules", "target_parameters", "exclude_modules", "layers_to_transform", "layers_pattern",
      // These have no effect on a trained adapter.
      "lora_dropout", "inference_mode", "auto_mapping", "peft_version", "megatron_core", "qalora_group_size",
      "runtime_config", "eva_config"};
  for (const std::string& key : fields.keys()) {
    if (!understood.contains(key) && fields.is_set(key))
      fields.refuse(key, "that PEFT option is not supported");
  }
  if (fields.text("peft_type", "LORA") != "LORA") fields.refuse("peft_type", "only LORA is supported");
  if (fields.text("bias", "none") != "none")
    fields.refuse("bias", "adapters that train biases are not supported");
  if (fields.text("task_type", "CAUSAL_LM") != "CAUSAL_LM")
    fields.refuse("task_type", "only CAUSAL_LM is supported");
}

// PEFT's keys are regular expressions, but in practice are paths, perhaps with a leading ".*\." or "^".
std::vector<std::pair<std::string, double>> read_exceptions(const JsonFields& patterns) {
  std::vector<std::pair<std::string, double>> exceptions;
  for (const std::string& pattern : patterns.keys()) {
    std::string name = pattern;
    std::erase(name, '\\');
    if (name.starts_with(".*.")) name.erase(0, 3);
    if (name.ends_with('$')) name.pop_back();
    if (name.find_first_of("^$*+?()[]{}|", name.starts_with('^') ? 1 : 0) != std::string::npos) {
      patterns.refuse(pattern, "only the endings of layers' paths are supported as patterns");
    }
    exceptions.emplace_back(name, patterns.positive(pattern));
  }
  return exceptions;
}

double value_for(const std::string& path, const std::vector<std::pair<std::string, double>>& exceptions,
                 double usual) {
  for (const auto& [name, value] : exceptions) {
    if (has_ending(path, name) || "^" + path == name) return value;
  }
  return usual;
}

std::vector<int32_t> read_token_ids(const JsonFields& fields, const std::string& key) {
  const std::vector<int64_t> ids = fields.integers(key);
  const std::set<int64_t> distinct(ids.begin(), ids.end());
  if (distinct.size() < ids.size() ||
      (!ids.empty() && (*distinct.begin() < 0 || *distinct.rbegin() >= 1 << 24)))
    fields.refuse(key, "it must list token ids, each once");
  return {ids.begin(), ids.end()};
}

std::map<std::string, std::vector<int32_t>> read_trainable_tokens(const Json& json,
                                                                  const JsonFields& fields) {
  if (!fields.is_set(kTokensKey)) return {};
  if (!json[kTokensKey].is_object()) return {{"", read_token_ids(fields, kTokensKey)}};
  const JsonFields tables = fields.object(kTokensKey);
  std::map<std::string, std::vector<int32_t>> tokens;
  for (const std::string& ending : tables.keys()) tokens[ending] = read_token_ids(tables, ending);
  return tokens;
}

Json new_config_json(const LoraConfig& config) {
  const Json alpha =
      config.alpha == std::floor(config.alpha) ? Json(std::llround(config.alpha)) : Json(config.alpha);
  Json json = {{"peft_type", "LORA"},
               {"r", config.rank},
               {"lora_alpha", alpha},
               {"use_rslora", config.rslora},
               {"use_dora", config.dora},
               {"target_modules", config.targets},
               {"fan_in_fan_out", config.transposed},
               {"bias", "none"},
               {"inference_mode", true}};
  if (!config.target_parameters.empty()) json["target_parameters"] = config.target_parameters;
  if (!config.excluded.empty()) json["exclude_modules"] = config.excluded;
  return json;
}

// Without the modules that PEFT wraps around a layer.
std::string unwrapped(std::string name) {
  for (const std::string_view wrapper : {".base_layer", ".token_adapter"}) {
    for (size_t at = name.find(wrapper); at != std::string::npos; at = name.find(wrapper))
      name.erase(at, wrapper.size());
  }
  return name;
}

// False if the tensor is of no known kind.
bool add_to_adapter(Adapter& adapter, const std::string& name, const HostTensor& tensor) {
  std::string path;
  const auto is_a = [&](std::string_view suffix, size_t dimensions) {
    path = name.substr(0, name.size() - std::min(name.size(), suffix.size()));
    return name.ends_with(suffix) && tensor.shape.size() == dimensions;
  };
  const std::string in_base = unwrapped(name);
  if (is_a(kLoraASuffix, 2)) {
    adapter.layers[path].a = tensor;
  } else if (is_a(kLoraBSuffix, 2)) {
    adapter.layers[path].b = tensor;
  } else if (is_a(".lora_embedding_A", 2)) {
    adapter.layers[path].b = transpose_of(tensor);
  } else if (is_a(".lora_embedding_B", 2)) {
    adapter.layers[path].a = transpose_of(tensor);
  } else if (is_a(kMagnitudesSuffix, 1) || is_a(".lora_magnitude_vector.weight", 1)) {
    adapter.layers[path].magnitudes = tensor;
  } else if (is_a(kRowsSuffix, 2)) {
    adapter.layers[unwrapped(path)].rows = tensor;
  } else if (name.starts_with(kSavedPrefix)) {
    adapter.saved[name.substr(kSavedPrefix.size())] = tensor;
  } else if (name.ends_with(".modules_to_save.weight") || name.ends_with(".original_module.weight")) {
    // Beside a saved table PEFT may store it again, and the one that it replaces.
  } else if (adapter.config.saves(in_base)) {
    adapter.saved[in_base] = tensor;
  } else if (is_a(".weight", 2)) {
    adapter.frozen[in_base] = tensor;
  } else {
    return false;
  }
  return true;
}

}  // namespace

bool has_ending(std::string_view path, std::string_view ending) {
  return path.ends_with(ending) &&
         (path.size() == ending.size() || path[path.size() - ending.size() - 1] == '.');
}

bool LoraConfig::targets_parameter(const std::string& name) const {
  return std::ranges::any_of(target_parameters,
                             [&](const std::string& ending) { return has_ending(name, ending); });
}

bool LoraConfig::saves(const std::string& name) const {
  return std::ranges::any_of(modules_to_save, [&](const std::string& module) {
    return ("." + name).find("." + module + ".") != std::string::npos;
  });
}

std::vector<int32_t> LoraConfig::tokens_of(const std::string& path, bool embeds_tokens) const {
  for (const auto& [ending, ids] : tokens) {
    if (ending.empty() ? embeds_tokens : has_ending(path, ending)) return ids;
  }
  return {};
}

int64_t LoraConfig::rank_of(const std::string& path) const {
  return std::llround(value_for(path, ranks, static_cast<double>(rank)));
}

float LoraConfig::scale_of(const std::string& path) const {
  const auto own_rank = static_cast<double>(rank_of(path));
  return static_cast<float>(value_for(path, alphas, alpha) / (rslora ? std::sqrt(own_rank) : own_rank));
}

LoraConfig read_lora_config(const Path& file) {
  const Json json = read_json_object(file);
  const JsonFields fields(json, file.string());
  refuse_unknown_options(fields);
  const Json start = json.value("init_lora_weights", Json(true));
  if (start.is_string() && start != "gaussian" && start != "eva" && start != "orthogonal") {
    fields.refuse("init_lora_weights",
                  "that method also changes the base model; have PEFT convert it to plain LoRA");
  }
  return {.rank = fields.size("r", 8),
          .alpha = fields.number("lora_alpha", 8),
          .rslora = fields.flag("use_rslora", false),
          .targets = fields.texts("target_modules"),
          .transposed = fields.flag("fan_in_fan_out", false),
          .base = fields.text("base_model_name_or_path", ""),
          .revision = fields.text("revision", ""),
          .ranks = read_exceptions(fields.object("rank_pattern")),
          .alphas = read_exceptions(fields.object("alpha_pattern")),
          .dora = fields.flag("use_dora", false),
          .dropout = fields.number("lora_dropout", 0),
          .target_parameters = fields.texts("target_parameters"),
          .modules_to_save = fields.texts("modules_to_save"),
          .tokens = read_trainable_tokens(json, fields),
          .ensures_tying = fields.flag("ensure_weight_tying", false),
          .stored_json = dump_json(json)};
}

std::string lora_config_json(const LoraConfig& config) {
  Json json = config.stored_json.empty() ? new_config_json(config)
                                         : parse_json(config.stored_json, kAdapterConfigFile);
  json.update({{"task_type", "CAUSAL_LM"},
               {"base_model_name_or_path", config.base},
               {"revision", config.revision.empty() ? Json() : Json(config.revision)},
               {"lora_dropout", config.dropout}});
  if (json.contains("ensure_weight_tying")) json["ensure_weight_tying"] = config.ensures_tying;
  if (!config.tokens.empty())
    json[kTokensKey] = config.tokens.contains("") ? Json(config.tokens.at("")) : Json(config.tokens);
  return dump_json(json, 2) + "\n";
}

std::optional<DType> read_base_quantization(const Path& folder) {
  const Path file = folder / kBaseQuantizationFile;
  if (!path_exists(file)) return std::nullopt;
  const Json json = read_json_object(file);
  const JsonFields fields(json, file.string());
  const std::string name = fields.text("quantize");
  if (name != "int8" && name != "int4") fields.refuse("quantize", "it must be int8 or int4");
  return name == "int8" ? DType::int8 : DType::int4;
}

void write_base_quantization(FileSystem& files, const Path& folder, std::optional<DType> dtype) {
  if (dtype)
    write_atomically(files, folder / kBaseQuantizationFile,
                     dump_json({{"quantize", name_of(*dtype)}}, 2) + "\n");
}

std::string frozen_table_name(const std::string& path, bool has_pair, bool has_rows) {
  return fmt::format("{}{}{}{}.weight", kPeftPrefix, path, has_pair ? ".base_layer" : "",
                     has_rows ? ".token_adapter.base_layer" : "");
}

Adapter make_adapter(const LoraConfig& config, const NamedTensors& tensors, const std::string& origin) {
  Adapter adapter{.origin = origin, .config = config, .tensors = tensors};
  for (const auto& [name, tensor] : tensors) {
    if (element_count(tensor.shape) == 0 || tensor.dtype == DType::i32 ||
        !add_to_adapter(adapter, name.substr(name.starts_with(kPeftPrefix) ? kPeftPrefix.size() : 0),
                        tensor)) {
      fail_input(
          "{}: {} is not a LoRA matrix, a DoRA magnitude, an embedding or one of modules_to_save, which is "
          "all that is supported",
          origin, name);
    }
  }
  if (adapter.layers.empty()) fail_input("{}: the adapter has no tensors of LoRA's", origin);
  return adapter;
}

}  // namespace shoal
