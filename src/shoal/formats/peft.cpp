#include "shoal/formats/peft.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/base/json_fields.h"

namespace shoal {
namespace {

constexpr std::string_view kPeftPrefix = "base_model.model.";
constexpr std::string_view kBaseQuantizationFile = "base_quantization.json";
constexpr std::string_view kLoraASuffix = ".lora_A.weight";
constexpr std::string_view kLoraBSuffix = ".lora_B.weight";

// PEFT keeps gaining options, so any that is set and is not known to be harmless is refused.
void refuse_unknown_options(const JsonFields& fields) {
  const std::set<std::string> understood = {
      "r", "lora_alpha", "use_rslora", "rank_pattern", "alpha_pattern", "peft_type", "bias",
      "init_lora_weights", "base_model_name_or_path", "revision", "task_type", "fan_in_fan_out",
      // The tensors say which layers are adapted.
      "target_modules", "target_parameters", "exclude_modules", "layers_to_transform", "layers_pattern",
      // These have no effect on a trained adapter.
      "lora_dropout", "inference_mode", "auto_mapping", "peft_version", "megatron_core", "qalora_group_size",
      "runtime_config", "eva_config", "ensure_weight_tying"};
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

// PEFT's keys are regular expressions, but in practice are paths, perhaps with a leading ".*\.".
std::vector<std::pair<std::string, double>> read_exceptions(const JsonFields& patterns) {
  std::vector<std::pair<std::string, double>> exceptions;
  for (const std::string& pattern : patterns.keys()) {
    std::string name = pattern;
    std::erase(name, '\\');
    if (name.starts_with(".*.")) name.erase(0, 3);
    if (name.find_first_of("^$*+?()[]{}|") != std::string::npos) {
      patterns.refuse(pattern, "only the endings of layers' paths are supported as patterns");
    }
    exceptions.emplace_back(name, patterns.positive(pattern));
  }
  return exceptions;
}

double value_for(const std::string& path, const std::vector<std::pair<std::string, double>>& exceptions,
                 double usual) {
  for (const auto& [name, value] : exceptions) {
    if (path == name || path.ends_with("." + name)) return value;
  }
  return usual;
}

}  // namespace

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
          .alphas = read_exceptions(fields.object("alpha_pattern"))};
}

std::string lora_config_json(const LoraConfig& config) {
  const auto number = [](double value) {
    return value == std::floor(value) ? Json(std::llround(value)) : Json(value);
  };
  const auto patterns = [&](const std::vector<std::pair<std::string, double>>& exceptions) {
    Json object = Json::object();
    for (const auto& [name, value] : exceptions) object[name] = number(value);
    return object;
  };
  const Json json = {{"peft_type", "LORA"},
                     {"task_type", "CAUSAL_LM"},
                     {"base_model_name_or_path", config.base},
                     {"revision", config.revision.empty() ? Json() : Json(config.revision)},
                     {"r", config.rank},
                     {"lora_alpha", number(config.alpha)},
                     {"use_rslora", config.rslora},
                     {"rank_pattern", patterns(config.ranks)},
                     {"alpha_pattern", patterns(config.alphas)},
                     {"target_modules", config.targets},
                     {"fan_in_fan_out", config.transposed},
                     {"lora_dropout", 0.0},
                     {"bias", "none"},
                     {"inference_mode", true}};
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

Adapter make_adapter(const LoraConfig& config, const NamedTensors& tensors, const std::string& origin) {
  Adapter adapter{origin, config};
  for (const auto& [name, tensor] : tensors) {
    const bool is_a = name.ends_with(kLoraASuffix);
    if ((!is_a && !name.ends_with(kLoraBSuffix)) || tensor.shape.size() != 2 ||
        element_count(tensor.shape) == 0 || tensor.dtype == DType::i32) {
      fail_input("{}: {} is not a LoRA matrix of a linear layer, which is all that is supported", origin,
                 name);
    }
    std::string path = name.substr(0, name.size() - kLoraASuffix.size());
    if (path.starts_with(kPeftPrefix)) path.erase(0, kPeftPrefix.size());
    AdapterLayer& layer = adapter.layers[path];
    (is_a ? layer.a : layer.b) = tensor;
    layer.scale = config.scale_of(path);
  }
  if (adapter.layers.empty()) fail_input("{}: the adapter has no tensors", origin);
  for (const auto& [path, layer] : adapter.layers) {
    if (layer.a.shape.empty() || layer.b.shape.empty() || layer.a.shape[0] != layer.b.shape[1]) {
      fail_input("{}: lora_A {} and lora_B {} of '{}' are not a pair", origin, to_string(layer.a.shape),
                 to_string(layer.b.shape), path);
    }
  }
  return adapter;
}

std::string lora_a_name(const std::string& path) {
  return fmt::format("{}{}{}", kPeftPrefix, path, kLoraASuffix);
}
std::string lora_b_name(const std::string& path) {
  return fmt::format("{}{}{}", kPeftPrefix, path, kLoraBSuffix);
}

}  // namespace shoal
