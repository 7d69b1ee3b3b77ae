#include "shoal/recipe/config_keys.h"

#include <algorithm>
#include <array>
#include <map>

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/base/wording.h"
#include "shoal/models/config_spellings.h"
#include "shoal/models/families.h"

namespace shoal {
namespace {

// They are saved with the model, for transformers.
constexpr auto kKeysPassedOn = std::to_array<std::string_view>(
    {"bos_token_id", "eos_token_id", "pad_token_id", "sep_token_id", "dtype", "torch_dtype", "use_cache",
     "transformers_version", "_name_or_path", "id2label", "label2id", "output_attentions",
     "output_hidden_states", "output_router_logits", "return_dict", "pretraining_tp"});

// The values that are no tables, by paths such as "rope_scaling.factor".
std::map<std::string, Json> config_leaves(const Json& object, const std::string& prefix = "") {
  std::map<std::string, Json> leaves;
  for (const auto& [key, value] : object.items()) {
    if (value.is_object() && !value.empty()) {
      leaves.merge(config_leaves(value, prefix + key + "."));
    } else {
      leaves.emplace(prefix + key, value);
    }
  }
  return leaves;
}

bool is_dropout_key(std::string_view key) { return key.ends_with("dropout") || key.ends_with("pdrop"); }

}  // namespace

void note_typed(const Setting& setting, const Json& value, SettingOrigins& origins) {
  if (value.is_null()) return;  // it only restores the default
  origins.typed.emplace_back(setting.key);
  if (setting.key != "config") return;
  const Json config = value.is_string() ? parse_json(value.get<std::string>(), "--config") : value;
  // A whole config, as transformers writes it, has keys that nobody typed.
  if (config.contains("model_type") && config.size() > 1) return;
  for (const auto& [path, leaf] : config_leaves(config)) origins.typed.push_back("config." + path);
}

void check_config_keys(const Recipe& recipe, const Path& config_file, Reporter& reporter) {
  if (recipe.config.empty()) return;
  Json config = path_exists(config_file) ? read_json_object(config_file) : Json::object();
  const std::map<std::string, Json> present = config_leaves(config);
  const Json given = parse_json(recipe.config, "the recipe's [config]");
  change_config(config, given);
  const std::optional<std::vector<std::string>> read = keys_read_from(config);
  if (!read) return;  // the config's own fault is reported where it is parsed
  for (const auto& [path, value] : config_leaves(given)) {
    const bool is_kept =
        present.contains(path) || std::ranges::count(kKeysPassedOn, path.substr(0, path.find('.'))) > 0;
    if (std::ranges::count(*read, path) > 0 || (is_dropout_key(path) ? value == 0 : is_kept)) continue;
    const std::string hint =
        is_dropout_key(path) ? "; --dropout sets the dropout" : did_you_mean(path, *read);
    const std::string fact =
        fmt::format("config.{} has no effect: this model does not read it{}", path, hint);
    if (std::ranges::count(recipe.origins.typed, "config." + path) > 0) fail_input("{}", fact);
    reporter.warn(fact);
  }
}

}  // namespace shoal
