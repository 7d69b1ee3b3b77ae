#include "shoal/hooks/taps.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "shoal/base/strings.h"
#include "shoal/base/wording.h"

namespace shoal {
namespace {

// In the order of Tap::Kind.
const std::vector<std::string>& tap_kinds() {
  static const std::vector<std::string> kNames = {"hidden_states", "router_logits", "router_probs",
                                                  "tokens",        "targets",       "examples"};
  return kNames;
}

std::vector<int64_t> tapped_layers(const std::string& name, bool of_routers, const ModelConfig& config,
                                   const std::string& where) {
  const int64_t count = std::ssize(config.layers);
  std::vector<int64_t> layers;
  for (int64_t layer = 0; layer < count; ++layer) {
    if (!of_routers || config.layers[layer].has_experts()) layers.push_back(layer);
  }
  if (layers.empty())
    fail_input("{} asks for {}, and this {} model has no experts", where, name, config.model_type);
  const size_t dot = name.find('.');
  if (dot == std::string::npos) return layers;

  int64_t layer = parse_number<int64_t>(name.substr(dot + 1)).value_or(count);
  if (layer < -count || layer >= count)
    fail_input("{} asks for {}, and the layers are 0 to {}", where, name, count - 1);
  if (layer < 0) layer += count;
  if (std::ranges::count(layers, layer) == 0)
    fail_input("{} asks for {}, a layer without experts", where, name);
  return {layer};
}

int64_t stage_of_layer(const Layout& layout, int64_t layer) {
  int64_t stage = 0;
  for (; layer >= layout.stage_layers[stage]; ++stage) layer -= layout.stage_layers[stage];
  return stage;
}

Tap layer_tap(size_t asked, Tap::Kind kind, int64_t layer, const ModelShard& shard) {
  const Block& block = shard.model().blocks()[layer];
  if (kind == Tap::Kind::hidden_states) return {asked, kind, layer, block.path};
  // Inside a branch that `model` splits, the ranks' gradients are summed.
  const std::string& router = shard.model().config().layers[layer].router;
  const bool is_summed = shard.shards().split_branches.contains(block.branch_with(router)->path());
  return {asked, kind, layer, router, !is_summed || shard.rank().index_along("model") == 0};
}

}  // namespace

Tensor Tap::tensor_in(const Pass& pass) const {
  if (is_activation()) return pass.taps.at(path).value;
  if (kind == Kind::tokens) return pass.batch.tokens;
  return kind == Kind::targets ? pass.batch.targets : pass.batch.examples;
}

TapOutline Tap::outline_in(const Pass& pass) const {
  const Tensor tensor = tensor_in(pass);
  return {asked, tap_kinds()[static_cast<size_t>(kind)], tensor.dtype(), tensor.shape()};
}

std::vector<Tap> taps_of(const AuxiliaryLoss& loss, const ModelShard& shard) {
  const std::string where = fmt::format("the loss '{}'", loss.name);
  if (shard.rank().size_along("seq") > 1)
    fail_input("{} cannot run on a mesh with `seq`, where no rank has a whole example", where);
  std::vector<Tap> taps;
  std::set<int64_t> stages;
  for (size_t asked = 0; asked < loss.taps.size(); ++asked) {
    const std::string& name = loss.taps[asked];
    const auto known = std::ranges::find(tap_kinds(), name.substr(0, name.find('.')));
    const auto kind = static_cast<Tap::Kind>(known - tap_kinds().begin());
    const bool has_layers = kind < Tap::Kind::tokens;
    if (known == tap_kinds().end() || (!has_layers && name != *known)) {
      const std::string hint = did_you_mean(name, tap_kinds());
      fail_input("{} asks for the unknown activation '{}'{}", where, name,
                 hint.empty() ? "; there are " + comma_list(tap_kinds()) : hint);
    }
    if (!has_layers) {
      taps.push_back({.asked = asked, .kind = kind, .takes_gradient = false});
      continue;
    }
    for (const int64_t layer :
         tapped_layers(name, kind != Tap::Kind::hidden_states, shard.model().config(), where)) {
      taps.push_back(layer_tap(asked, kind, layer, shard));
      stages.insert(stage_of_layer(shard.layout(), layer));
    }
  }
  if (stages.empty()) fail_input("{} asks for no activation, such as hidden_states or router_probs", where);
  if (stages.size() > 1) {
    fail_input("{} asks for layers of {} `pipeline` stages; give each stage's layers a loss of their own",
               where, stages.size());
  }
  return stages.contains(shard.rank().index_along("pipeline")) ? taps : std::vector<Tap>();
}

}  // namespace shoal
