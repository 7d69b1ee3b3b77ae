#include "shoal/nn/lora.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "shoal/base/error.h"
#include "shoal/base/wording.h"
#include "shoal/tensor/host_matrix.h"

namespace shoal {
namespace {

bool can_take_dora(const LinearSite& site) { return !site.is_router() && site.expert < 0; }
int64_t magnitude_count(const LinearSite& site) { return site.is_embedding ? site.inputs() : site.outputs(); }

// Only the first adapter is ever trained or saved, so it alone has PEFT's names.
std::string adapter_prefix(size_t index) { return index == 0 ? "" : fmt::format("{}:", index); }

const std::string& owner_or(const std::string& owner, const std::string& path) {
  return owner.empty() ? path : owner;
}

void check_layer_fits(const LinearSite& site, const AdapterLayer& layer, const Adapter& adapter) {
  const std::string& origin = adapter.origin;
  const bool has_pair = is_given(layer.a) || is_given(layer.b);
  if (has_pair && (!is_given(layer.a) || !is_given(layer.b) || layer.a.shape[0] != layer.b.shape[1])) {
    fail_input("{}: lora_A {} and lora_B {} of '{}' are not a pair", origin, to_string(layer.a.shape),
               to_string(layer.b.shape), site.path);
  }
  if (has_pair && (layer.a.shape[1] != site.inputs() || layer.b.shape[0] != site.outputs())) {
    fail_input(
        "{}: its matrices for '{}' are {} and {}, but that layer maps {} to {}; is the base model the "
        "right one?",
        origin, site.path, to_string(layer.a.shape), to_string(layer.b.shape), site.inputs(), site.outputs());
  }
  const bool is_dora = has_pair && adapter.config.dora;
  if (layer.magnitudes.shape != (is_dora ? Shape{magnitude_count(site)} : Shape{})) {
    fail_input("{}: use_dora is {}, but the lora_magnitude_vector of '{}' is {}", origin, adapter.config.dora,
               site.path, is_given(layer.magnitudes) ? to_string(layer.magnitudes.shape) : "missing");
  }
  if (is_dora && (!can_take_dora(site) || is_given(layer.rows)))
    fail_input("{}: use_dora is not supported on experts, routers or trainable tokens, as at '{}'", origin,
               site.path);
  if (layer.tokens.empty() && !is_given(layer.rows)) return;
  if (site.weight->role != Parameter::Role::table ||
      layer.rows.shape != Shape{std::ssize(layer.tokens), site.inputs()} ||
      std::ranges::max(layer.tokens) >= site.outputs()) {
    fail_input("{}: trainable_token_indices and its rows, {}, do not fit '{}', which is {}", origin,
               to_string(layer.rows.shape), site.path, to_string(site.weight->shape));
  }
}

// Which output an element of the weight belongs to, for DoRA.
size_t magnitude_index(const LinearSite& site, size_t element) {
  const int64_t columns = site.weight->shape[1];
  return site.transposed() || site.is_embedding ? element % columns : element / columns;
}

std::vector<float> output_norms(const LinearSite& site, const std::vector<float>& weight) {
  std::vector<double> squares(magnitude_count(site));
  for (size_t i = 0; i < weight.size(); ++i) squares[magnitude_index(site, i)] += weight[i] * weight[i];
  std::vector<float> norms(squares.size());
  std::ranges::transform(squares, norms.begin(),
                         [](double square) { return static_cast<float>(std::sqrt(square)); });
  return norms;
}

// The change is B A, or A' B' for a transposed weight.
void add_low_rank(const LinearSite& site, const AdapterLayer& layer, std::vector<float>& weight) {
  const std::vector<float> left = float_values(site.transposed() ? transpose_of(layer.a) : layer.b);
  const std::vector<float> right = float_values(site.transposed() ? transpose_of(layer.b) : layer.a);
  const int64_t rank = layer.a.shape[0];
  const int64_t columns = site.weight->shape[1];
  for (int64_t row = 0; row < site.weight->shape[0]; ++row) {
    float* out = weight.data() + row * columns;
    for (int64_t r = 0; r < rank; ++r) {
      const float factor = layer.scale * left[row * rank + r];
      for (int64_t column = 0; column < columns; ++column)
        out[column] += factor * right[r * columns + column];
    }
  }
}

HostTensor merged_layer(const LinearSite& site, const Adapter& adapter, const HostTensor& weight) {
  const auto stored = adapter.layers.find(site.path);
  if (stored == adapter.layers.end()) return weight;

  const AdapterLayer& layer = stored->second;
  std::vector<float> merged = float_values(weight);
  for (int64_t i = 0; i < std::ssize(layer.tokens); ++i)
    std::ranges::copy(float_values(row_of(layer.rows, i)), merged.begin() + layer.tokens[i] * site.inputs());
  if (is_given(layer.a)) add_low_rank(site, layer, merged);
  if (is_given(layer.magnitudes)) {
    std::vector<float> factors = output_norms(site, merged);
    std::ranges::transform(float_values(layer.magnitudes), factors, factors.begin(),
                           [](float wanted, float norm) { return norm == 0 ? 0 : wanted / norm; });
    for (size_t i = 0; i < merged.size(); ++i) merged[i] *= factors[magnitude_index(site, i)];
  }
  return tensor_of_floats(weight.shape, std::move(merged));
}

}  // namespace

std::vector<const LinearSite*> sites_of(const ParameterSet& set) {
  std::vector<const LinearSite*> sites;
  for (const std::deque<LinearSite>* list : {&set.linears, &set.tables}) {
    for (const LinearSite& site : *list) sites.push_back(&site);
  }
  return sites;
}

std::vector<std::string> default_lora_targets(const ParameterSet& set, bool dora) {
  std::set<std::string> names;
  for (const LinearSite& site : set.linears) names.insert(site.last_name());
  for (const LinearSite& site : set.linears) {
    if (site.is_router() || !site.is_default_target || (dora && site.expert >= 0))
      names.erase(site.last_name());
  }
  return {names.begin(), names.end()};
}

std::vector<std::string> attention_targets(const ParameterSet& set) {
  std::vector<std::string> names;
  for (const LinearSite& site : set.linears) {
    const auto has_site = [&](const AttentionSite& attention) {
      return attention.heads > 0 && site.path.starts_with(attention.path + ".");
    };
    if (!site.is_router() && site.is_default_target && std::ranges::count(names, site.last_name()) == 0 &&
        std::ranges::any_of(set.attentions, has_site))
      names.push_back(site.last_name());
  }
  return names;
}

std::vector<std::string> spelt_out_targets(const ParameterSet& set, const LoraConfig& config) {
  std::vector<std::string> targets;
  for (const std::string& target : config.targets) {
    const std::vector<std::string> meant =
        target == "all-linear"
            ? default_lora_targets(set, config.dora)
            : std::vector{target == "embed_tokens" ? set.tables.front().last_name() : target};
    for (const std::string& name : meant) {
      if (std::ranges::count(targets, name) == 0) targets.push_back(name);
    }
  }
  return targets;
}

AdapterOutline outline_of(const ParameterSet& set, const LoraConfig& config) {
  const std::vector<const LinearSite*> sites = sites_of(set);
  AdapterOutline outline;
  for (const std::string& target : spelt_out_targets(set, config)) {
    bool is_found = false;
    for (const LinearSite* site : sites) {
      if (!has_ending(site->path, target)) continue;
      if (config.dora && !can_take_dora(*site))
        fail_input("--dora cannot adapt experts or routers, nor can PEFT; leave '{}' out of --lora-targets",
                   target);
      outline.layers[site->path] = {config.rank, config.scale_of(site->path), config.dora};
      is_found = true;
    }
    if (is_found) continue;
    std::set<std::string> names = {"all-linear"};
    for (const LinearSite* site : sites) names.insert(site->last_name());
    const std::vector<std::string> known(names.begin(), names.end());
    fail_input("--lora-targets: no layer '{}' can take an adapter; this model has {}{}", target,
               comma_list(known), did_you_mean(target, known));
  }
  return outline;
}

AdapterOutline outline_of(const Adapter& adapter) {
  AdapterOutline outline;
  for (const auto& [path, layer] : adapter.layers) {
    outline.layers[path] = {is_given(layer.a) ? layer.a.shape[0] : 0, layer.scale, is_given(layer.magnitudes),
                            layer.tokens, layer.shares};
  }
  for (const auto& [name, weight] : adapter.saved) outline.saved.push_back(name);
  return outline;
}

// A is drawn with the spread of PEFT's, and B starts at zero.
void declare_adapter(ParameterSet& set, const AdapterOutline& outline) {
  using enum Parameter::Role;
  std::map<std::string, Parameter*> declared;
  const auto declare = [&](const std::string& name, const Shape& shape, float stddev, Parameter::Role role) {
    Parameter*& parameter = declared[name];
    if (parameter == nullptr)
      parameter = &set.adapters.emplace_back(
          Parameter{adapter_prefix(set.adapter_count) + name, shape, 0, stddev, role});
    return parameter;
  };
  const auto adapt = [&](LinearSite& site) {
    const auto found = outline.layers.find(site.path);
    if (found == outline.layers.end()) return;
    const LayerOutline& layer = found->second;
    site.adapters.resize(set.adapter_count + 1);
    LoraParameters& own = site.adapters.back() = {.scale = layer.scale, .tokens = layer.tokens};
    if (layer.rank > 0) {
      const float stddev = site.is_embedding ? 1 : 1 / std::sqrt(3 * static_cast<float>(site.inputs()));
      own.a = declare(lora_a_name(owner_or(layer.shares.a, site.path)), {layer.rank, site.inputs()}, stddev,
                      matrix);
      own.b =
          declare(lora_b_name(owner_or(layer.shares.b, site.path)), {site.outputs(), layer.rank}, 0, matrix);
    }
    if (layer.has_magnitudes)
      own.magnitudes = declare(magnitudes_name(site.path), {magnitude_count(site)}, 0, exact);
    if (!layer.tokens.empty()) {
      own.rows = declare(token_rows_name(owner_or(layer.shares.rows, site.path)),
                         {std::ssize(layer.tokens), site.inputs()}, 0, exact);
    }
  };
  std::ranges::for_each(set.linears, adapt);
  std::ranges::for_each(set.tables, adapt);
  for (Parameter& parameter : set.base) {
    if (std::ranges::count(outline.saved, parameter.name) == 0) continue;
    parameter.name = saved_weight_name(parameter.name);
    parameter.is_replaced = true;
  }
  ++set.adapter_count;
}

void clear_adapters(ParameterSet& set) {
  for (std::deque<LinearSite>* sites : {&set.linears, &set.tables}) {
    for (LinearSite& site : *sites) site.adapters.clear();
  }
  set.adapters.clear();
  set.adapter_count = 0;
}

NamedTensors adapter_tensors(const Adapter& adapter, size_t index) {
  NamedTensors tensors;
  const auto add = [&](const std::string& name, const HostTensor& tensor, const std::string& owner) {
    if (is_given(tensor) && owner.empty()) tensors[adapter_prefix(index) + name] = tensor;
  };
  for (const auto& [path, layer] : adapter.layers) {
    add(lora_a_name(path), layer.a, layer.shares.a);
    add(lora_b_name(path), layer.b, layer.shares.b);
    add(magnitudes_name(path), layer.magnitudes, "");
    add(token_rows_name(path), layer.rows, layer.shares.rows);
  }
  for (const auto& [name, weight] : adapter.saved) add(saved_weight_name(name), weight, "");
  return tensors;
}

std::string name_in_base(const Parameter& parameter) {
  return parameter.name.substr(parameter.is_replaced ? kSavedPrefix.size() : 0);
}

void check_adapter_fits(const ParameterSet& set, const Adapter& adapter) {
  std::map<std::string_view, const LinearSite*> sites;
  for (const LinearSite* site : sites_of(set)) sites.emplace(site->path, site);
  for (const auto& [path, layer] : adapter.layers) {
    const auto site = sites.find(path);
    if (site == sites.end()) {
      fail_input("{}: it adapts '{}', which is not a layer of the base model that can take an adapter",
                 adapter.origin, path);
    }
    check_layer_fits(*site->second, layer, adapter);
  }
  for (const NamedTensors* weights : {&adapter.saved, &adapter.frozen}) {
    for (const auto& [name, weight] : *weights) {
      const auto parameter = std::ranges::find(set.base, name, &Parameter::name);
      if (parameter != set.base.end() && parameter->shape == weight.shape) continue;
      fail_input(
          "{}: it saves {} of shape {}, and the base has no such weight for modules_to_save to replace",
          adapter.origin, name, to_string(weight.shape));
    }
  }
  for (const Parameter& parameter : set.base) {
    if (adapter.config.saves(parameter.name) && !adapter.saved.contains(parameter.name))
      fail_input("{}: modules_to_save calls for {}, which it lacks", adapter.origin, parameter.name);
  }
}

HostTensor magnitudes_of(const LinearSite& site, const HostTensor& weight) {
  return tensor_of_floats({magnitude_count(site)}, output_norms(site, float_values(weight)));
}

HostTensor merged_weight(const ParameterSet& set, const Adapter& adapter, const std::string& name,
                         const HostTensor& weight) {
  if (const auto saved = adapter.saved.find(name); saved != adapter.saved.end()) return saved->second;
  for (const LinearSite* site : sites_of(set)) {
    if (site->weight->name == name) return merged_layer(*site, adapter, weight);
  }
  return weight;
}

}  // namespace shoal
