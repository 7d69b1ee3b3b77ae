#include "shoal/fit/facts.h"

#include "shoal/base/memory.h"
#include "shoal/base/wording.h"
#include "shoal/formats/model_weights.h"
#include "shoal/loading/data_options.h"
#include "shoal/loading/saved_model.h"
#include "shoal/runtime/devices.h"

namespace shoal {
namespace {

// Tokenising this many takes a fraction of a second.
constexpr int64_t kMostTokensReadAhead = 2'000'000;

NamedTensors weights_at_hand(const ModelSource& source) {
  if (!source.weights.tensors.empty() || source.config_file.filename() != "config.json")
    return source.weights.tensors;
  try {
    return read_model_weights(source.config_file.parent_path()).tensors;
  } catch (const InputError&) {
    return {};  // a plan needs none
  }
}

}  // namespace

PlannedModel::PlannedModel(const Recipe& recipe, bool for_text, Reporter& reporter)
    : source(open_recipe_model(recipe, for_text ? HubFiles::tokenizer : HubFiles::config, reporter)) {
  if (recipe.config.empty() && !path_exists(source.config_file))
    fail_input("{} is not a model: it has no config.json or adapter_config.json, and is not a run",
               recipe.model);
  // From scratch, the tokenizer may decide the vocabulary.
  const bool needs_text = for_text || recipe.from_scratch;
  description = describe_model(recipe, needs_text ? source : ModelSource{.config_file = source.config_file},
                               chat_options(recipe));
}

plan::ModelSpec paper_model_of(const Recipe& recipe, const ModelSource& source,
                               const ModelDescription& description) {
  const bool is_from_hub = !source.base.commit.empty();
  return {description.config, saved_type_for(description, {.base = weights_at_hand(source)}, DType::bf16),
          quantization_of(recipe, source), is_from_hub || has_tokenizer(source.text_folder)};
}

plan::ExampleSizes example_sizes_of(const Recipe& recipe, const Dataset& data, const DataScan& scan,
                                    int64_t steps) {
  const int64_t limit = recipe.seq_len.value_or(1);
  if (!scan.counted) return {.longest = limit, .typical = limit, .held = data.examples_held(limit)};
  const DataCounts& counts = scan.counts;
  // Only an example's last token need be without a target.
  const bool has_all_targets = counts.targets + counts.examples >= counts.tokens;
  const bool is_uniform = counts.tokens == counts.longest * counts.examples;
  const double share = static_cast<double>(counts.targets) / static_cast<double>(counts.tokens);
  const int64_t typical = (counts.tokens + counts.examples / 2) / counts.examples;
  plan::ExampleSizes sizes{.longest = counts.longest,
                           .typical = typical,
                           .target_share = has_all_targets && is_uniform ? 1 : std::min(share, 0.999),
                           .held = std::min(data.examples_held(typical), counts.examples)};
  // A validation row far beyond every training row is planned for as if it trained, which takes more.
  const int64_t window = scan.has_windows ? data.options().window() : 0;
  if (scan.seq_len > std::max({counts.longest, window, kDefaultWindowLen})) {
    sizes.longest = scan.seq_len;
    return sizes;
  }
  if (is_uniform || recipe.data_rows ||
      steps > (kMostTokensReadAhead / sizes.typical - sizes.held) / recipe.batch_size)
    return sizes;
  TrainingStream batches = data.batches(recipe.batch_size);
  for (std::optional<DataBatch> batch; std::ssize(sizes.steps) < steps && (batch = batches.next());) {
    std::vector<int32_t>& lengths = sizes.steps.emplace_back();
    for (const Example& example : batch->examples)
      lengths.push_back(static_cast<int32_t>(example.inputs.size()));
  }
  return sizes;
}

bool is_limited_here(const Recipe& recipe, const RankSource& ranks) {
  return !uses_xla(recipe) && !recipe.cluster && !ranks.arrange && (!ranks.recruit || ranks.count > 0);
}

bool is_worth_checking_before_download(const Recipe& recipe, const RankSource& ranks) {
  const bool is_local =
      path_exists(recipe.model) || path_exists(recipe.model.substr(0, recipe.model.rfind('@')));
  return !recipe.force && !is_local && parse_hub_id(recipe.model) && is_limited_here(recipe, ranks);
}

int threads_of_rank(const Recipe& recipe, const Mesh& mesh, const RankSource& ranks) {
  return ranks.threads > 0 ? ranks.threads : std::max(threads_of(recipe) / mesh.size(), 1);
}

plan::Budget budget_of(const Recipe& recipe, const RankSource& ranks) {
  if (!recipe.memory.empty()) return {{parse_size(recipe.memory, "--memory")}};
  // Other hosts are taken to be like this one.
  return {{available_memory() / std::max(ranks.count / ranks.hosts, 1) + resident_memory()},
          ranks.count == 0};
}

std::string budget_text(const Recipe& recipe, uint64_t allowed) {
  return recipe.memory.empty() ? human_bytes(allowed) + " is free"
                               : "--memory allows " + human_bytes(allowed);
}

std::vector<std::pair<std::string_view, uint64_t>> memory_kinds(const plan::MemoryUse& memory) {
  return {{"weights", memory.weights},     {"gradients", memory.gradients},
          {"optimizer", memory.optimizer}, {"activations", memory.activations},
          {"kv_cache", memory.cache},      {"saving", memory.saving()},
          {"program", memory.program}};
}

std::string memory_text(const plan::MemoryUse& memory) {
  std::vector<std::string> parts;
  for (const auto& [kind, bytes] : memory_kinds(memory)) {
    if (bytes > 0) parts.push_back(fmt::format("{} {}", kind, human_bytes(bytes)));
  }
  return comma_list(parts);
}

std::string remedies_text(const std::vector<Remedy>& remedies) {
  if (remedies.empty())
    return "No flag makes it fit: it needs more --memory, more machines or a smaller model.";
  std::string text;
  for (const auto& [flags, bytes] : remedies)
    text += fmt::format("{} with {} ({})", text.empty() ? "It would fit" : ", or", flags, human_bytes(bytes));
  return text + ".";
}

void refuse_for_memory(const Recipe& recipe, const plan::Fit& fit,
                       const std::function<std::vector<Remedy>()>& remedies, Reporter& reporter) {
  const plan::MemoryUse& memory = fit.largest();
  const std::string whose = fit.needed == memory.peak() ? "" : "its largest rank has ";
  const std::string fact = fmt::format("this job needs {} of memory ({}{}), and {}", human_bytes(fit.needed),
                                       whose, memory_text(memory), budget_text(recipe, fit.allowed));
  if (!recipe.force) fail_input("{}.\n{} --force starts it anyway.", fact, remedies_text(remedies()));
  reporter.warn(fact);
}

}  // namespace shoal
