#include "shoal/models/peft_layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "shoal/base/error.h"
#include "shoal/models/expert_stacks.h"
#include "shoal/models/family.h"
#include "shoal/models/tables.h"
#include "shoal/tensor/host_matrix.h"

namespace shoal {
namespace {

// Columns first, first + step, ... of a matrix.
HostTensor every_nth_column(const HostTensor& matrix, int64_t first, int64_t step) {
  const size_t size = size_of(matrix.dtype);
  const auto bytes = std::make_shared<std::string>();
  for (size_t at = first * size; at < matrix.bytes.size(); at += step * size)
    bytes->append(matrix.bytes.substr(at, size));
  return {matrix.dtype, {matrix.shape[0], matrix.shape[1] / step}, *bytes, bytes};
}

// PEFT adapts a stack with one pair of matrices, in which the experts' rows of A lie together and their
// columns of B alternate. It wraps the experts once for each stack, the down projection's outermost.
bool unstack_pair(const ExpertStack& stack, const std::string& module, const std::string& path,
                  const AdapterLayer& layer, Adapter& adapter) {
  const Shape shape = stack.shape();
  const int64_t rank = shape[0] * adapter.config.rank_of(module);
  if ((path != stack.mixture->path && path != stack.mixture->path + ".base_layer") ||
      is_given(layer.magnitudes) || layer.a.shape != Shape{rank, shape[2]} ||
      layer.b.shape != Shape{shape[1], rank})
    return false;
  const int64_t each = stack.layers_each();
  for (int64_t i = 0; i < std::ssize(stack.layers); ++i) {
    AdapterLayer& own = adapter.layers[stack.layers[i]->path] = {
        part_of_rows(layer.a, i / each, shape[0]),
        every_nth_column(stack.own_rows(layer.b, i % each), i / each, shape[0]),
        adapter.config.scale_of(module)};
    if (i % each == 1) own.shares.a = stack.layers[i - 1]->path;
  }
  return true;
}

// The way back, to the pair at `path`. False if the experts have no pairs of their own.
bool stack_pairs(const ExpertStack& stack, const std::string& path, NamedTensors& tensors) {
  if (!tensors.contains(lora_a_name(stack.layers[0]->path))) return false;
  std::vector<float> a;
  std::vector<float> b;
  std::vector<HostTensor> parts;
  for (const LinearSite* layer : stack.layers) {
    if (const auto own = tensors.extract(lora_a_name(layer->path)))
      std::ranges::copy(float_values(own.mapped()), std::back_inserter(a));
    parts.push_back(tensors.extract(lora_b_name(layer->path)).mapped());
    if (std::ssize(parts) == stack.layers_each())
      std::ranges::copy(float_values(stack.all_rows(std::exchange(parts, {}))), std::back_inserter(b));
  }
  const Shape shape = stack.shape();
  const int64_t rank = std::ssize(a) / shape[2];
  const int64_t each = std::ssize(b) / shape[0];
  tensors[lora_a_name(path)] = tensor_of_floats({rank, shape[2]}, std::move(a));
  HostTensor& stacked = tensors[lora_b_name(path)] =
      transpose_of(tensor_of_floats({shape[0], each}, std::move(b)));
  stacked.shape = {shape[1], rank};
  return true;
}

// As PEFT leaves the pairs in a vision tower after training on text.
bool changes_nothing(const AdapterLayer& layer) {
  return is_given(layer.b) && !is_given(layer.magnitudes) &&
         std::ranges::all_of(float_values(layer.b), [](float value) { return value == 0; });
}

NamedTensors with_stacked_pairs(const Model& model, const LoraConfig& config, NamedTensors tensors) {
  const WeightNames& names = model.config().family->names;
  const MixtureSite* wrapped = nullptr;
  for (const ExpertStack& stack : expert_stacks(model)) {
    if (config.targets_parameter(names.module_name(stack.name)) &&
        stack_pairs(stack, stack.mixture->path + (wrapped == stack.mixture ? ".base_layer" : ""), tensors))
      wrapped = stack.mixture;
  }
  return tensors;
}

void check_peft_allows(const Model& model, const AdapterOutline& outline) {
  for (const LinearSite& site : model.parameters().linears) {
    if (!site.is_default_target && outline.layers.contains(site.path))
      fail_input("--lora-targets: PEFT refuses adapters on {} in a {} model", site.last_name(),
                 model.config().model_type);
  }
}

}  // namespace

Adapter canonical_adapter(const Model& model, const Adapter& stored) {
  const WeightNames& names = model.config().family->names;
  const std::string& table = model.token_table().name;
  const std::string prefix = table.substr(0, table.find('.') + 1);
  const auto ours = [&](const std::string& stored_name) {
    const std::string name = names.ours(stored_name);
    return name.starts_with(prefix) || name.starts_with(kHeadPath) ? name : prefix + name;
  };
  // Experts whose stack the config targets go by its name there. A checkpoint holds their shared A once.
  const std::vector<ExpertStack> stacks = expert_stacks(model);
  std::map<std::string, std::pair<std::string, std::string>> stacked;
  for (const ExpertStack& stack : stacks) {
    const std::string module = names.module_name(stack.name);
    if (!stored.config.targets_parameter(module)) continue;
    for (int64_t i = 0; i < std::ssize(stack.layers); ++i)
      stacked[stack.layers[i]->path] = {module, stack.layers[i - i % stack.layers_each()]->path};
  }

  Adapter adapter{stored.origin, stored.config};
  for (const auto& [stored_path, stored_layer] : stored.layers) {
    const std::string path = ours(stored_path);
    AdapterLayer layer = stored_layer;
    const auto unstacks = [&](const ExpertStack& stack) {
      return unstack_pair(stack, names.module_name(stack.name), path, layer, adapter);
    };
    if ((names.is_carried(path) && changes_nothing(layer)) || std::ranges::any_of(stacks, unstacks)) continue;
    std::string in_config = names.module_name(path) + ".weight";
    if (const auto found = stacked.find(path); found != stacked.end()) {
      const auto& [module, first] = found->second;
      in_config = module;
      if (!is_given(layer.a) && stored.layers.contains(first)) {
        layer.a = stored.layers.at(first).a;
        layer.shares.a = first;
      }
    } else if (!stored.config.targets_parameter(in_config)) {
      in_config = stored_path;
    }
    if (is_given(layer.a) && layer.a.shape[0] != stored.config.rank_of(in_config)) {
      fail_input("{}: the matrices for '{}' have rank {}, but the adapter's config says {}", stored.origin,
                 path, layer.a.shape[0], stored.config.rank_of(in_config));
    }
    layer.scale = stored.config.scale_of(in_config);
    adapter.layers[path] = std::move(layer);
  }
  for (const auto& [name, weight] : stored.saved) adapter.saved[ours(name)] = weight;
  for (const auto& [name, weight] : stored.frozen) adapter.frozen[ours(name)] = weight;
  settle_adapter_tables(model, adapter);
  check_adapter_fits(model.parameters(), adapter);
  return adapter;
}

NamedTensors peft_tensors(const Model& model, const LoraConfig& config, const NamedTensors& tensors) {
  const WeightNames& names = model.config().family->names;
  const std::string prefix(kPeftPrefix);
  NamedTensors result;
  for (const auto& [name, tensor] : with_stacked_pairs(model, config, tensors)) {
    const bool is_a = name.ends_with(kLoraASuffix);
    const std::string layer =
        is_a || name.ends_with(kLoraBSuffix) ? name.substr(0, name.size() - kLoraASuffix.size()) : "";
    const auto is_layer = [&](const LinearSite& site) {
      return site.is_embedding && layer == prefix + site.path;
    };
    if (name.starts_with(kSavedPrefix)) {
      const std::string own = name.substr(kSavedPrefix.size());
      result[prefix + (config.saves(names.module_name(own)) ? names.module_name(own) : own)] = tensor;
      if (config.ensures_tying && own == name_in_base(model.token_table()))
        result[prefix + kHeadPath + ".weight"] = tensor;
    } else if (std::ranges::any_of(model.parameters().tables, is_layer)) {
      result[layer + (is_a ? ".lora_embedding_B" : ".lora_embedding_A")] = transpose_of(tensor);
      if (config.ensures_tying && is_token_embedding(layer))
        result[is_a ? lora_a_name(kHeadPath) : lora_b_name(kHeadPath)] = tensor;
    } else {
      result[config.target_parameters.empty() ? name : names.module_name(name)] = tensor;
    }
  }
  return result;
}

AdapterOutline settle_new_adapter(const Model& model, LoraConfig& lora, Reporter& reporter) {
  const ParameterSet& set = model.parameters();
  const WeightNames& names = model.config().family->names;
  const bool by_stack = names.stacks_experts || names.adapts_stacks;
  lora.targets = spelt_out_targets(set, lora);
  lora.transposed = set.linears.front().transposed();
  if (!names.carried.empty()) lora.excluded = fmt::format(".*({}).*", fmt::join(names.carried, "|"));
  // PEFT joins each expert's gate and up into one adapter of twice the rank, for which rsLoRA's scale would
  // be wrong. The same scale as a plain alpha survives that.
  if (!set.mixtures.empty() && std::exchange(lora.rslora, false)) lora.alpha *= std::sqrt(lora.rank);
  AdapterOutline outline = outline_of(set, lora);
  check_peft_allows(model, outline);

  const auto is_adapted = [&](const LinearSite* site) { return outline.layers.contains(site->path); };
  std::set<std::string> parameters;
  std::set<std::string> in_modules;  // targets that a shared expert or a dense layer has too
  for (const LinearSite& site : set.linears) {
    if (site.expert < 0 && !site.is_router()) in_modules.insert(site.last_name());
  }
  const auto target_parameter = [&](const LinearSite& site, const std::string& name) {
    std::erase_if(lora.targets, [&](const std::string& target) {
      return has_ending(site.path, target) && !in_modules.contains(target);
    });
    parameters.insert(name);
  };
  for (const ExpertStack& stack : expert_stacks(model)) {
    if (std::ranges::none_of(stack.layers, is_adapted)) continue;
    if (!std::ranges::all_of(stack.layers, is_adapted)) {
      const std::string fact = fmt::format("PEFT loads adapters on experts only if they cover both {} and {}",
                                           stack.layers[0]->last_name(), stack.layers[1]->last_name());
      if (by_stack) fail_input("--lora-targets: {}", fact);
      reporter.warn(fact);
      break;
    }
    if (!by_stack) continue;
    for (int64_t i = 0; i < std::ssize(stack.layers); ++i) {
      target_parameter(*stack.layers[i], names.module_name(stack.name));
      if (i % stack.layers_each() == 1)
        outline.layers[stack.layers[i]->path].shares.a = stack.layers[i - 1]->path;
    }
  }
  for (const MixtureSite& mixture : set.mixtures) {
    if (by_stack && is_adapted(mixture.router))
      target_parameter(*mixture.router, names.module_name(mixture.router->weight->name));
  }
  lora.target_parameters.assign(parameters.begin(), parameters.end());
  return outline;
}

}  // namespace shoal
