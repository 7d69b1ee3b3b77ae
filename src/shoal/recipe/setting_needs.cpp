#include "shoal/recipe/setting_needs.h"

#include <algorithm>
#include <array>
#include <functional>
#include <map>

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/base/wording.h"
#include "shoal/checkpoints/run_folder.h"
#include "shoal/data/readers/file_format.h"
#include "shoal/recipe/config_keys.h"
#include "shoal/recipe/settings.h"

namespace shoal {
namespace {

struct JobInQuestion : JobOutline {
  const Recipe& recipe;

  bool is(std::string_view name) const { return command == name; }
  bool trains() const { return command.ends_with("train"); }
  bool plans() const { return command.starts_with("plan"); }
  bool is_on_cpu() const { return recipe.device == "cpu"; }
  bool has_mesh() const { return !recipe.mesh.empty() || !recipe.host_mesh.empty(); }
  // Ranks that exist already lie along `data`, and an accelerator's devices are all used.
  bool has_default_mesh() const {
    return !has_mesh() && (is_launched || plans() || (!is_on_cpu() && recipe.device != "xla-cpu"));
  }
  // Files whose names do not tell, such as folders, may hold plain text.
  bool may_pack() const {
    if (!recipe.pack.empty()) return recipe.pack != "off";
    const auto may_be_text = [](const std::string& source) {
      const DataFormat format = format_by_name(source);
      return format == DataFormat::text || format == DataFormat::unknown;
    };
    return recipe.from_scratch || std::ranges::any_of(recipe.data, may_be_text) ||
           std::ranges::any_of(recipe.valid_data, may_be_text);
  }
  bool may_split_along(std::string_view axis) const {
    if (recipe.mesh == "auto") return trains();
    const auto splits = [&](std::string text) {
      std::erase(text, ' ');
      const size_t at = text.find(fmt::format("{}=", axis));
      return at != std::string::npos && !(text.substr(at + axis.size()) + ",").starts_with("=1,");
    };
    return splits(recipe.mesh) || splits(recipe.host_mesh);
  }
};

template <class Known>
struct SettingNeed {
  std::string_view keys;     // with spaces between them
  std::string_view without;  // completes "has no effect"
  bool (*is_met)(const Known&);

  bool covers(std::string_view key) const {
    return fmt::format(" {} ", keys).find(fmt::format(" {} ", key)) != std::string::npos;
  }
};

using Asked = const JobInQuestion&;

// The first need that a key misses is the one reported.
// clang-format off
constexpr auto kJobNeeds = std::to_array<SettingNeed<JobInQuestion>>({
    {"base tokenizer config chat_template generation_config name adapter kv_dtype max_batch cache_tokens context "
     "mesh host_mesh shard stage_layers kv_shard cluster precision quantize device memory force",
     "with --endpoint, where the server runs the model",
     [](Asked job) { return !job.is("generate") || job.recipe.endpoint.empty(); }},
    {"api_key_env allow_unencrypted_key retries timeout", "without --endpoint URL",
     [](Asked job) { return !job.recipe.endpoint.empty(); }},

    {"exact_gradients offload_dir sync_every", "on any --device but cpu",
     [](Asked job) { return job.is_on_cpu(); }},
    {"device", "on a command that does not run the model",
     [](Asked job) { return job.is_on_cpu() || !(job.is("data") || job.is("tokenize") || job.is("export")); }},
    {"profile", "outside the commands train, eval and run",
     [](Asked job) { return job.is_command_line && !job.plans(); }},

    {"lora_alpha lora_targets lora_rslora dora exact_gradients", "without --lora RANK",
     [](Asked job) { return job.recipe.lora > 0; }},
    {"init_rename", "without --init-from MODEL",
     [](Asked job) { return !job.recipe.init_from.empty(); }},

    {"data_split encoding", "on rows that come from no file",
     [](Asked job) { return !job.recipe.data_rows || !job.recipe.valid_data.empty(); }},
    {"shuffle", "on a command that reads rows in file order",
     [](Asked job) { return job.trains(); }},
    {"shuffle_buffer", "with --no-shuffle",
     [](Asked job) { return job.recipe.shuffle; }},
    {"max_padding_fraction", "on rows that are not packed; see --pack",
     [](Asked job) { return job.may_pack(); }},
    {"long_text", "with --pack masked or unmasked",
     [](Asked job) { return job.recipe.pack.empty() || job.recipe.pack == "off"; }},
    {"chat_template template_arg system", "with --raw, which uses no chat template",
     [](Asked job) { return !(job.is("run") && job.is_command_line && job.recipe.raw); }},

    {"epochs", "beside --steps, which decides the length of the run",
     [](Asked job) { return !job.recipe.steps; }},
    {"decay_steps min_lr_ratio lr_restarts", "with --schedule constant",
     [](Asked job) { return job.recipe.schedule != "constant"; }},
    {"micro_batch", "above --batch-size, of which it is a part",
     [](Asked job) { return !job.trains() || job.recipe.micro_batch <= job.recipe.batch_size; }},
    {"batch_size", "on 'shoal eval', where --micro-batch says how many examples are held at once",
     [](Asked job) { return job.trains() || job.recipe.micro_batch == job.recipe.batch_size; }},
    {"offload_dir", "with --offload off",
     [](Asked job) { return job.recipe.offload != std::vector<std::string>{"off"}; }},

    {"gguf_type", "without --format gguf or ollama; --precision sets the type of the others",
     [](Asked job) { return job.recipe.format != "hf" && job.recipe.format != "peft"; }},
    {"precision", "on a GGUF file, whose type --gguf-type sets",
     [](Asked job) { return !job.is("export") || (job.recipe.format != "gguf" && job.recipe.format != "ollama"); }},

    {"peers peers_file key_file node_id layer_split prefill_nodes node_timeout peer_wait cache_size", "without --cluster",
     [](Asked job) { return job.recipe.cluster || job.is("node") || job.is("nodes"); }},
    {"rank_timeout join_timeout", "without a launcher such as torchrun",
     [](Asked job) { return job.is_launched || job.plans(); }},
    {"sync_every", "without replicas: add --mesh data=N or --cluster",
     [](Asked job) { return job.recipe.cluster || job.has_default_mesh() || job.may_split_along("data"); }},
    {"shard", "without --mesh",
     [](Asked job) { return job.has_mesh() || job.has_default_mesh(); }},
    {"stage_layers pipeline_schedule", "without stages: add --mesh pipeline=N",
     [](Asked job) { return job.recipe.cluster || job.may_split_along("pipeline"); }},
    {"kv_shard", "without --mesh model=N",
     [](Asked job) { return job.may_split_along("model") || (job.has_default_mesh() && !job.is_on_cpu()); }},
});

using Learnt = const TrainingFacts&;

constexpr auto kTrainingNeeds = std::to_array<SettingNeed<TrainingFacts>>({
    {"balance_coef z_loss capacity_factor", "on a model without experts",
     [](Learnt facts) { return facts.has_experts; }},
    {"exact_gradients", "without --quantize int8 or int4",
     [](Learnt facts) { return facts.has_quantized_base; }},
    {"sync_every", "without replicas: add --mesh data=N or --cluster",
     [](Learnt facts) { return facts.has_replicas; }},
    {"eval_every stride", "without --valid-data or --valid-fraction",
     [](Learnt facts) { return facts.validates; }},
});
// clang-format on

// Empty if the key has all that it needs.
template <class Known, size_t kCount>
std::string missed_need(const std::array<SettingNeed<Known>, kCount>& needs, const Known& known,
                        std::string_view key) {
  for (const SettingNeed<Known>& need : needs) {
    if (need.covers(key) && !need.is_met(known)) return std::string(need.without);
  }
  return "";
}

bool lists_key(const std::vector<std::string>& keys, std::string_view key) {
  return std::ranges::find(keys, key) != keys.end();
}

Json given_value(const Setting& setting, const Recipe& recipe) {
  const bool is_provided =
      (setting.key == "data" && recipe.data_rows) || (setting.key == "valid_data" && recipe.valid_rows);
  return is_provided ? Json("rows") : setting.get(recipe);
}

// Turning off what would not have happened is honoured.
bool asks_for_nothing(const Setting& setting, const Recipe& recipe) {
  const Json value = setting.get(recipe);
  const Json usual = setting.get({});
  return value == false || (value == 0 && (usual.is_null() || usual == 0));
}

// The command that began a run must resume it, and a resume may not drop such a value.
bool is_remembered(const Setting& setting, const Recipe& recipe) {
  const Path file = RunPaths{recipe.out}.recipe();
  return setting.on_resume != OnResume::afresh && !recipe.out.empty() && path_exists(file) &&
         setting.get(load_recipe({file})) == setting.get(recipe);
}

// `why_unused` gives the end of "has no effect", or nothing for a setting that has one.
void judge_settings(const Recipe& recipe, bool trains, Reporter& reporter,
                    const std::function<std::string(const Setting&)>& why_unused) {
  std::map<std::string, std::vector<std::string>> named;
  for (const Setting* setting : all_settings()) {
    const Json value = given_value(*setting, recipe);
    const std::string why = value.is_null() ? "" : why_unused(*setting);
    if (why.empty()) continue;
    if (lists_key(recipe.origins.typed, setting->key) && !(trains && is_remembered(*setting, recipe)))
      fail_input("{} ({}) has no effect {}", setting->key, flag_name(setting->key), why);
    if (value != setting->get({}) && !lists_key(recipe.origins.chosen, setting->key))
      named[why].emplace_back(setting->key);
  }
  for (const auto& [why, keys] : named)
    reporter.warn(
        fmt::format("{} {} no effect {}", comma_list(keys), keys.size() == 1 ? "has" : "have", why));
}

}  // namespace

void check_settings_used(const Recipe& recipe, const JobOutline& job, Reporter& reporter) {
  const std::vector<std::string> taken = setting_keys(job.command);
  const JobInQuestion asked{job, recipe};
  judge_settings(recipe, asked.is("train"), reporter, [&](const Setting& setting) {
    if (!lists_key(taken, setting.key)) return fmt::format("on 'shoal {}'", job.command);
    return asks_for_nothing(setting, recipe) ? "" : missed_need(kJobNeeds, asked, setting.key);
  });
}

void check_settings_used(const Recipe& recipe, const TrainingFacts& facts, Reporter& reporter) {
  const JobInQuestion asked{{.command = "train", .is_launched = facts.has_replicas}, recipe};
  judge_settings(recipe, true, reporter, [&](const Setting& setting) {
    const bool is_settled =
        asks_for_nothing(setting, recipe) || !missed_need(kJobNeeds, asked, setting.key).empty();
    return is_settled ? "" : missed_need(kTrainingNeeds, facts, setting.key);
  });
}

Recipe recipe_for_job(Recipe recipe, const JobOutline& job, Reporter* reporter) {
  // Scoring has no steps, so its batch is what it holds at once.
  const bool is_open = !recipe.micro_batch || !lists_key(recipe.origins.typed, "micro_batch");
  if (job.command == "eval" && lists_key(recipe.origins.typed, "batch_size") && is_open)
    recipe.micro_batch = recipe.batch_size;
  Reporter silent;
  check_settings_used(recipe, job, reporter != nullptr ? *reporter : silent);
  return recipe;
}

void mark_typed(Recipe& recipe, std::string_view json) {
  recipe.origins.typed.clear();
  const Json values = parse_json(json, "the settings");
  for (const auto& [key, value] : values.items()) {
    if (const Setting* setting = find_setting(key)) note_typed(*setting, value, recipe.origins);
  }
}

void mark_chosen(Recipe& recipe) {
  recipe.origins = {};
  for (const Setting* setting : all_settings()) {
    if (setting->is_chosen_by_run()) recipe.origins.chosen.emplace_back(setting->key);
  }
}

}  // namespace shoal
