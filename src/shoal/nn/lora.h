// Adapters on a model's layers: low-rank pairs, DoRA's magnitudes, tokens' rows and whole weights.
#pragma once

#include "shoal/formats/peft.h"
#include "shoal/nn/parameters.h"

namespace shoal {

// The shortest endings of paths that name every linear layer but the routers. PEFT has no DoRA for experts,
// so on a mixture `dora` leaves out the feed-forward layers.
std::vector<std::string> default_lora_targets(const ParameterSet& set, bool dora = false);
// Those of the attention layers alone, in the order of declaration.
std::vector<std::string> attention_targets(const ParameterSet& set);
// The config's, with "all-linear" spelt out, and "embed_tokens" as the family names it.
std::vector<std::string> spelt_out_targets(const ParameterSet& set, const LoraConfig& config);

// An AdapterLayer without its values.
struct LayerOutline {
  int64_t rank = 0;  // 0 without a pair
  float scale = 1;
  bool has_magnitudes = false;
  std::vector<int32_t> tokens;
  SharedTensors shares;
};

struct AdapterOutline {
  std::map<std::string, LayerOutline> layers;  // by path
  std::vector<std::string> saved;              // the base's parameters that it replaces

  bool empty() const { return layers.empty(); }
};

// On the layers whose paths end in one of the config's targets. Throws InputError for one that names no
// layer, or a layer that DoRA cannot adapt.
AdapterOutline outline_of(const ParameterSet& set, const LoraConfig& config);
AdapterOutline outline_of(const Adapter& adapter);

// Declares its parameters, after any other adapter's. Fresh values for a pair change nothing until trained;
// the rest must be given theirs. An adapter that replaces weights must be the only one.
void declare_adapter(ParameterSet& set, const AdapterOutline& outline);
// As if none had been declared. The base keeps any weights that one replaced.
void clear_adapters(ParameterSet& set);
// Its tensors but the frozen ones, under the names that its parameters have as adapter number `index`.
NamedTensors adapter_tensors(const Adapter& adapter, size_t index);
// Its name before any adapter replaced it.
std::string name_in_base(const Parameter& parameter);

// The linear layers, then the tables.
std::vector<const LinearSite*> sites_of(const ParameterSet& set);

// The base's weight of that name as the adapter changes it, usually in f32; itself if it is left alone.
HostTensor merged_weight(const ParameterSet& set, const Adapter& adapter, const std::string& name,
                         const HostTensor& weight);

// The magnitudes under which DoRA leaves a layer's weight as it is.
HostTensor magnitudes_of(const LinearSite& site, const HostTensor& weight);

// Throws InputError unless each of the adapter's tensors fits the model, and is what its config calls for.
void check_adapter_fits(const ParameterSet& set, const Adapter& adapter);

}  // namespace shoal
