#include "shoal/nn/lora.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "shoal/base/error.h"
#include "shoal/base/wording.h"

namespace shoal {
namespace {

bool is_named_by(const LinearSite& site, const std::string& target) {
  return site.path == target || site.path.ends_with("." + target);
}

std::vector<std::string> last_names(const ParameterSet& set, bool with_routers) {
  std::set<std::string> names;
  for (const LinearSite& site : set.linears) {
    if (with_routers || !site.is_router()) names.insert(site.path.substr(site.path.rfind('.') + 1));
  }
  return {names.begin(), names.end()};
}

// Only the first adapter is ever trained or saved, so it alone has PEFT's names.
std::string adapter_prefix(size_t index) { return index == 0 ? "" : fmt::format("{}:", index); }

std::vector<float> floats_of(const HostTensor& tensor, bool transpose) {
  std::vector<float> values(element_count(tensor.shape));
  convert_elements(tensor.bytes.data(), tensor.dtype, values.data(), DType::f32, values.size());
  if (!transpose) return values;
  std::vector<float> turned(values.size());
  for (size_t i = 0; i < values.size(); ++i)
    turned[i % tensor.shape[1] * tensor.shape[0] + i / tensor.shape[1]] = values[i];
  return turned;
}

}  // namespace

std::vector<std::string> default_lora_targets(const ParameterSet& set) { return last_names(set, false); }

AdapterOutline outline_of(const ParameterSet& set, const LoraConfig& config) {
  for (const std::string& target : config.targets) {
    const auto is_named = [&](const LinearSite& site) { return is_named_by(site, target); };
    if (std::ranges::any_of(set.linears, is_named)) continue;
    const std::vector<std::string> known = last_names(set, true);
    fail_input("--lora-targets: no layer '{}' can take an adapter; this model has {}{}", target,
               comma_list(known), did_you_mean(target, known));
  }
  AdapterOutline outline;
  for (const LinearSite& site : set.linears) {
    const auto names_it = [&](const std::string& target) { return is_named_by(site, target); };
    if (std::ranges::any_of(config.targets, names_it))
      outline[site.path] = {config.rank, config.scale_of(site.path)};
  }
  return outline;
}

AdapterOutline outline_of(const Adapter& adapter) {
  AdapterOutline outline;
  for (const auto& [path, layer] : adapter.layers) outline[path] = {layer.a.shape[0], layer.scale};
  return outline;
}

// A is drawn with the spread of PEFT's, and B starts at zero.
void declare_adapter(ParameterSet& set, const AdapterOutline& outline) {
  const std::string prefix = adapter_prefix(set.adapter_count);
  for (LinearSite& site : set.linears) {
    const auto size = outline.find(site.path);
    if (size == outline.end()) continue;
    const auto [rank, scale] = size->second;
    const float stddev = 1 / std::sqrt(3 * static_cast<float>(site.inputs()));
    Parameter& a = set.adapters.emplace_back(
        Parameter{prefix + lora_a_name(site.path), {rank, site.inputs()}, 0, stddev});
    Parameter& b =
        set.adapters.emplace_back(Parameter{prefix + lora_b_name(site.path), {site.outputs(), rank}});
    site.adapters.resize(set.adapter_count);
    site.adapters.push_back({&a, &b, scale});
  }
  ++set.adapter_count;
}

NamedTensors adapter_tensors(const Adapter& adapter, size_t index) {
  NamedTensors tensors;
  for (const auto& [path, layer] : adapter.layers) {
    tensors[adapter_prefix(index) + lora_a_name(path)] = layer.a;
    tensors[adapter_prefix(index) + lora_b_name(path)] = layer.b;
  }
  return tensors;
}

void check_adapter_fits(const ParameterSet& set, const Adapter& adapter) {
  std::map<std::string_view, const LinearSite*> sites;
  for (const LinearSite& site : set.linears) sites.emplace(site.path, &site);
  for (const auto& [path, layer] : adapter.layers) {
    const auto site = sites.find(path);
    if (site == sites.end()) {
      fail_input("{}: it adapts '{}', which is not a layer of the base model that can take an adapter",
                 adapter.origin, path);
    }
    if (layer.a.shape[1] != site->second->inputs() || layer.b.shape[0] != site->second->outputs()) {
      fail_input(
          "{}: its matrices for '{}' are {} and {}, but that layer maps {} to {}; is the base model the "
          "right one?",
          adapter.origin, path, to_string(layer.a.shape), to_string(layer.b.shape), site->second->inputs(),
          site->second->outputs());
    }
  }
}

HostTensor merged_weight(const LinearSite& site, const Adapter& adapter, const HostTensor& weight) {
  const auto stored = adapter.layers.find(site.path);
  if (stored == adapter.layers.end()) return weight;

  // The change is B A, or A' B' for a transposed weight.
  const AdapterLayer& layer = stored->second;
  const std::vector<float> left = floats_of(site.transposed() ? layer.a : layer.b, site.transposed());
  const std::vector<float> right = floats_of(site.transposed() ? layer.b : layer.a, site.transposed());
  const auto sum = std::make_shared<std::vector<float>>(floats_of(weight, false));
  const int64_t rank = layer.a.shape[0];
  const int64_t columns = weight.shape[1];
  for (int64_t row = 0; row < weight.shape[0]; ++row) {
    float* out = sum->data() + row * columns;
    for (int64_t r = 0; r < rank; ++r) {
      const float factor = layer.scale * left[row * rank + r];
      for (int64_t column = 0; column < columns; ++column)
        out[column] += factor * right[r * columns + column];
    }
  }
  return {DType::f32,
          weight.shape,
          {reinterpret_cast<const char*>(sum->data()), sum->size() * sizeof(float)},
          sum};
}

}  // namespace shoal
