#include "shoal/api/training/starting_weights.h"

#include <algorithm>
#include <cmath>

#include "shoal/api/cluster/hub_tensors.h"
#include "shoal/api/model_description.h"
#include "shoal/backends/cpu/cpu_backend.h"
#include "shoal/base/wording.h"
#include "shoal/models/weights.h"
#include "shoal/nn/lora.h"
#include "shoal/nn/quantization.h"

namespace shoal {
namespace {

// A prefix is whole components: model.layers.1 does not cover model.layers.10.
bool is_under(const std::string& name, const std::string& prefix) {
  return name.starts_with(prefix) && (prefix.empty() || prefix.ends_with('.') ||
                                      name.size() == prefix.size() || name[prefix.size()] == '.');
}

StoredTensors renamed(const StoredTensors& stored, const Pairs& renames) {
  StoredTensors result{.unsupported = stored.unsupported};
  NamedTensors moved;
  for (const auto& [name, tensor] : stored.tensors) {
    bool is_moved = false;
    for (const auto& [from, to] : renames) {
      if (is_moved || !is_under(name, from)) continue;
      is_moved = moved.emplace(to + name.substr(from.size()), tensor).second;
      if (!is_moved) fail_input("--init-rename gives two tensors the name {}", to + name.substr(from.size()));
    }
    if (!is_moved) result.tensors.emplace(name, tensor);
  }
  for (const auto& rename : renames) {
    const auto matches = [&](const auto& entry) { return is_under(entry.first, rename.first); };
    if (std::ranges::none_of(stored.tensors, matches)) {
      fail_input("--init-rename: no tensor's path starts with '{}'", rename.first);
    }
  }
  // What was moved to a name replaces what had it.
  moved.merge(result.tensors);
  result.tensors = std::move(moved);
  return result;
}

// The donor's tensors for every parameter that is not to start fresh.
NamedTensors borrowed_weights(const Recipe& recipe, const Model& model, const ModelSource& donor,
                              Reporter& reporter) {
  if (donor.adapter) fail_input("--init-from and --init-fresh need a full model, not an adapter");
  NamedTensors offered =
      canonical_weights(model, renamed(donor.weights, recipe.init_rename), donor.weights_origin);
  std::vector<std::string> unused_prefixes = recipe.init_fresh;
  std::vector<TensorSpec> expected;
  NamedTensors taken;
  for (const Parameter& parameter : model.parameters().base) {
    const auto covers = [&](const std::string& prefix) { return is_under(parameter.name, prefix); };
    std::erase_if(unused_prefixes, covers);
    auto found = offered.extract(parameter.name);
    if (std::ranges::any_of(recipe.init_fresh, covers)) continue;
    expected.push_back({parameter.name, found ? found.mapped().dtype : DType::f32, parameter.shape});
    taken.insert(std::move(found));
  }
  if (!unused_prefixes.empty())
    fail_input("--init-fresh: no parameter's path starts with '{}'", unused_prefixes.front());
  if (const std::string differences = tensor_differences(expected, taken); !differences.empty()) {
    fail_input(
        "{} does not fit this model; --init-rename moves paths and --init-fresh leaves them fresh:\n{}",
        donor.weights_origin, differences);
  }
  if (!offered.empty()) {
    reporter.warn(fmt::format("{} tensors of {} are not used, such as {}", offered.size(),
                              donor.weights_origin, offered.begin()->first));
  }
  return taken;
}

LoraConfig continued_lora(const Recipe& recipe, const LoraConfig& stored) {
  const bool same_targets =
      recipe.lora_targets.empty() || std::ranges::is_permutation(recipe.lora_targets, stored.targets);
  if (recipe.lora != stored.rank || recipe.lora_alpha.value_or(stored.alpha) != stored.alpha ||
      !same_targets || (recipe.lora_rslora && !stored.rslora)) {
    fail_input(
        "{} is an adapter of rank {} and alpha {} on {}.\nTrain it further with just --lora {}, or leave "
        "--lora out to merge it and train every weight.",
        recipe.model, stored.rank, stored.alpha, comma_list(stored.targets), stored.rank);
  }
  return stored;
}

LoraConfig new_lora(const Recipe& recipe, const Model& model, Reporter& reporter) {
  LoraConfig lora{
      .rank = recipe.lora,
      .alpha = recipe.lora_alpha.value_or(2 * recipe.lora),
      .rslora = recipe.lora_rslora,
      .targets = recipe.lora_targets.empty() ? default_lora_targets(model.parameters()) : recipe.lora_targets,
      .transposed = model.parameters().linears.front().transposed()};
  if (model.config().layers_with_experts() == 0) return lora;
  // PEFT joins each expert's gate and up into one adapter of twice the rank, for which rsLoRA's scale would
  // be wrong. The same scale as a plain alpha survives that.
  if (lora.rslora) lora.alpha *= std::sqrt(lora.rank);
  lora.rslora = false;
  const nn::GatedConfig& expert = model.config().mixture.expert;
  if (std::ranges::count(lora.targets, expert.gate_name) !=
      std::ranges::count(lora.targets, expert.up_name)) {
    reporter.warn(fmt::format("PEFT loads adapters on experts only if they cover both {} and {}",
                              expert.gate_name, expert.up_name));
  }
  return lora;
}

// The base as its adapter knew it, with the adapter's change added.
auto merging_reader(const Model& model, const StartingWeights& start) {
  return [&set = model.parameters(), start](const std::string& name) -> std::optional<HostTensor> {
    const HostTensor weight =
        as_quantized(*make_cpu_backend(1), *std::ranges::find(set.base, name, &Parameter::name),
                     cluster::fetched(start.base.at(name)), start.quantized);
    const auto site =
        std::ranges::find_if(set.linears, [&](const LinearSite& one) { return one.weight->name == name; });
    return site == set.linears.end() ? weight : merged_weight(*site, *start.adapter, weight);
  };
}

}  // namespace

void check_quantization(const Recipe& recipe) {
  if (recipe.lora == 0 && !recipe.quantize.empty() && recipe.quantize != "none") {
    fail_input(
        "--quantize is for frozen weights, and without --lora every weight trains; add --lora RANK, or use "
        "--optimizer lean to train them all in less memory");
  }
}

StartingWeights starting_weights(const Recipe& recipe, const Model& model, const ModelSource& source,
                                 bool is_resume, Reporter& reporter, const std::atomic<bool>* stop) {
  const bool borrows = !recipe.init_from.empty() || !recipe.init_fresh.empty();
  if (recipe.lora > 0 && (borrows || !recipe.config.empty() || source.base.name.empty())) {
    fail_input(
        "--lora needs a base that the adapter can name: a model folder, a Hub id or a finished run, "
        "without --init-from, --init-fresh or config changes");
  }
  check_quantization(recipe);
  StartingWeights start{.quantized = quantization_of(recipe, source), .lean = recipe.optimizer == "lean"};
  if (!is_resume && !recipe.init_from.empty()) {
    const ModelSource donor = open_model(recipe.init_from, "", HubFiles::weights, reporter, stop);
    start.base = borrowed_weights(recipe, model, donor, reporter);
  } else if (is_resume || !recipe.from_scratch) {
    start.base = !is_resume && borrows ? borrowed_weights(recipe, model, source, reporter)
                                       : checked_weights(model, source);
    if (source.adapter) start.adapter = canonical_adapter(model, *source.adapter);
  }
  if (recipe.lora == 0) return start;

  if (!start.adapter) {
    start.lora = new_lora(recipe, model, reporter);
  } else {
    start.lora = is_resume ? start.adapter->config : continued_lora(recipe, start.adapter->config);
  }
  start.lora->base = source.base.name;
  start.lora->revision = source.base.commit;
  return start;
}

AdapterOutline trained_adapter(const Model& model, const StartingWeights& start) {
  if (!start.lora) return {};
  return start.adapter ? outline_of(*start.adapter) : outline_of(model.parameters(), *start.lora);
}

JobSetup training_setup(const Recipe& recipe, const Model& model, std::string config_json,
                        const StartingWeights& start, Layout layout, const Checkpoint* checkpoint) {
  JobSetup setup{.kind = JobKind::train,
                 .recipe = recipe,
                 .config_json = std::move(config_json),
                 .base = {precision_of(recipe), !start.lora, start.quantized, start.lean},
                 .layout = std::move(layout),
                 .resumes = checkpoint != nullptr};
  if (start.lora) setup.adapters = {trained_adapter(model, start)};
  if (checkpoint == nullptr) return setup;
  const std::string differences =
      tensor_differences(training_state_specs(setup), whole_shapes(checkpoint->tensors));
  if (!differences.empty()) fail_input("the checkpoint does not fit this run:\n{}", differences);
  return setup;
}

JobWeights training_weights(const Model& model, const StartingWeights& start, const Checkpoint* checkpoint) {
  if (start.adapter && !start.lora) return {std::make_shared<NamedPieces>(), merging_reader(model, start)};
  const auto stored = std::make_shared<NamedPieces>(whole_pieces(start.base));
  if (start.adapter) stored->merge(whole_pieces(adapter_tensors(*start.adapter, 0)));
  if (checkpoint == nullptr) return {stored};
  for (const auto& [name, pieces] : checkpoint->tensors)
    (*stored)[name.substr(name.starts_with(kModelPrefix) ? kModelPrefix.size() : 0)] = pieces;
  return {stored};
}

std::vector<TensorSpec> training_state_specs(const JobSetup& setup) {
  const std::unique_ptr<Model> model = declare_model(setup);
  if (setup.base.trains)
    return training_state_specs(model->parameters().base, setup.base, setup.recipe.sync_every > 0);
  return training_state_specs(model->parameters().adapters, setup.adapter_placement(),
                              setup.recipe.sync_every > 0);
}

}  // namespace shoal
