#include "shoal/models/weights.h"

#include <set>

#include "shoal/base/error.h"
#include "shoal/models/tables.h"
#include "shoal/nn/lora.h"

namespace shoal {
namespace {

constexpr const char* kHeadName = "lm_head.weight";
constexpr std::string_view kStackMarker = ".mlp.experts";

bool is_buffer(const std::string& name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") ||
         name.ends_with("rotary_emb.inv_freq");
}

// One of `parts` equal runs of the rows of a matrix, or of a stack of them.
HostTensor part_of_rows(const HostTensor& whole, size_t part, size_t parts) {
  const size_t size = whole.bytes.size() / parts;
  const int64_t columns = whole.shape.back();
  const auto rows = static_cast<int64_t>(size / size_of(whole.dtype) / columns);
  return {whole.dtype, {rows, columns}, whole.bytes.substr(part * size, size), whole.owner};
}

// transformers holds a layer's experts stacked, as mlp.experts.gate_up_proj [experts, 2 * inner, width] and
// mlp.experts.down_proj [experts, width, inner]. These are the paths of the layers in one such stack, in
// order.
std::vector<std::string> stacked_paths(const ModelConfig& config, const std::string& stack_name,
                                       bool is_gate_up) {
  const nn::GatedConfig& expert = config.mixture.expert;
  const std::string block = stack_name.substr(0, stack_name.find(kStackMarker));
  std::vector<std::string> paths;
  for (int64_t index = 0; index < config.mixture.experts; ++index) {
    const std::string prefix = fmt::format("{}.{}.experts.{}.", block, config.mixture_name, index);
    paths.push_back(prefix + (is_gate_up ? expert.gate_name : expert.down_name));
    if (is_gate_up) paths.push_back(prefix + expert.up_name);
  }
  return paths;
}

Shape stack_shape(const ModelConfig& config, bool is_gate_up) {
  const nn::GatedConfig& expert = config.mixture.expert;
  if (is_gate_up) return {config.mixture.experts, 2 * expert.inner, expert.width};
  return {config.mixture.experts, expert.width, expert.inner};
}

bool unstack_weights(const ModelConfig& config, const std::string& name, const HostTensor& stack,
                     NamedTensors& weights) {
  const bool is_gate_up = name.ends_with(".gate_up_proj");
  if (name.find(kStackMarker) == std::string::npos || stack.shape != stack_shape(config, is_gate_up))
    return false;
  const std::vector<std::string> paths = stacked_paths(config, name, is_gate_up);
  for (size_t i = 0; i < paths.size(); ++i)
    weights[paths[i] + ".weight"] = part_of_rows(stack, i, paths.size());
  return true;
}

// Columns first, first + step, ... of a matrix.
HostTensor every_nth_column(const HostTensor& matrix, int64_t first, int64_t step) {
  const size_t size = size_of(matrix.dtype);
  const auto bytes = std::make_shared<std::string>();
  for (size_t at = first * size; at < matrix.bytes.size(); at += step * size)
    bytes->append(matrix.bytes.substr(at, size));
  return {matrix.dtype, {matrix.shape[0], matrix.shape[1] / step}, *bytes, bytes};
}

// PEFT adapts a stack with one pair of matrices, in which the experts' rows of A lie together and their
// columns of B alternate.
bool unstack_adapter(const ModelConfig& config, const std::string& path, const AdapterLayer& layer,
                     Adapter& adapter) {
  if (!is_given(layer.a) || !is_given(layer.b) || is_given(layer.magnitudes)) return false;
  if (!path.ends_with(kStackMarker) && !path.ends_with(".experts.base_layer")) return false;
  const bool is_gate_up =
      layer.b.shape[0] == stack_shape(config, true)[1] && layer.a.shape[1] == config.width;
  const std::string name = fmt::format("{}{}.{}", path.substr(0, path.find(kStackMarker)), kStackMarker,
                                       is_gate_up ? "gate_up_proj" : "down_proj");
  const int64_t experts = config.mixture.experts;
  if (layer.a.shape[0] != experts * adapter.config.rank_of(name)) return false;
  const std::vector<std::string> paths = stacked_paths(config, name, is_gate_up);
  const int64_t each = is_gate_up ? 2 : 1;
  for (int64_t i = 0; i < std::ssize(paths); ++i) {
    adapter.layers[paths[i]] = {part_of_rows(layer.a, i / each, experts),
                                every_nth_column(part_of_rows(layer.b, i % each, each), i / each, experts),
                                adapter.config.scale_of(name)};
    if (i % each == 1) adapter.layers[paths[i]].shares.a = paths[i - 1];
  }
  return true;
}

// transformers holds every family's router at mlp.gate.
std::string with_router_renamed(const ModelConfig& config, std::string name) {
  const size_t at = (name + ".").find(".mlp.gate.");
  return at == std::string::npos ? name : name.replace(at + 1, 3, config.mixture_name);
}

// The name by which the adapter's config knows a layer: that of a parameter, if it targets one.
std::string name_in_config(const ModelConfig& config, const LoraConfig& lora, const std::string& path) {
  const std::string mixture = "." + config.mixture_name + ".";
  const size_t at = path.find(mixture);
  std::string parameter = path + ".weight";
  if (at != std::string::npos && path.find(".experts.") != std::string::npos) {
    parameter = fmt::format("{}{}.{}", path.substr(0, at), kStackMarker,
                            has_ending(path, config.mixture.expert.down_name) ? "down_proj" : "gate_up_proj");
  } else if (at != std::string::npos) {
    parameter.replace(at, mixture.size(), ".mlp.");
  }
  return lora.targets_parameter(parameter) ? parameter : path;
}

// A checkpoint holds the A of a fused gate and up once, as the gate's.
void share_fused_inputs(const ModelConfig& config, const Adapter& stored, const std::string& path,
                        AdapterLayer& layer) {
  const nn::GatedConfig& expert = config.mixture.expert;
  if (is_given(layer.a) || !has_ending(path, expert.up_name) ||
      name_in_config(config, stored.config, path) == path)
    return;
  const auto gate =
      stored.layers.find(path.substr(0, path.size() - expert.up_name.size()) + expert.gate_name);
  if (gate == stored.layers.end()) return;
  layer.a = gate->second.a;
  layer.shares.a = gate->first;
}

// "model." or "transformer."
std::string base_prefix(const Model& model) {
  const std::string& name = model.token_table().name;
  return name.substr(0, name.find('.') + 1);
}

void drop_tied_head(const Model& model, NamedTensors& weights, const std::string& where,
                    bool (*are_equal)(const HostTensor&, const HostTensor&)) {
  const auto head = weights.extract(kHeadName);
  if (head.empty()) return;
  const HostTensor& table = weights.try_emplace(model.token_table().name, head.mapped()).first->second;
  if (are_equal != nullptr ? !are_equal(table, head.mapped()) : table.bytes != head.mapped().bytes) {
    fail_input(
        "{}: the config ties the head to the embedding, but {} differs from {}; set tie_word_embeddings "
        "to false to use both",
        where, kHeadName, model.token_table().name);
  }
  release_pages(head.mapped());
}

}  // namespace

NamedTensors canonical_weights(const Model& model, const StoredTensors& stored, const std::string& where,
                               bool (*are_equal)(const HostTensor&, const HostTensor&)) {
  for (const auto& [name, dtype] : stored.unsupported) {
    if (!is_buffer(name))
      fail_input("{}: {} is stored as {}; weights must be f32, f16 or bf16", where, name, dtype);
  }
  const std::string prefix = base_prefix(model);
  const bool lacks_prefix = stored.tensors.contains(model.token_table().name.substr(prefix.size()));
  NamedTensors weights;
  for (const auto& [stored_name, tensor] : stored.tensors) {
    if (is_buffer(stored_name)) continue;
    if (tensor.dtype == DType::i32)
      fail_input("{}: {} holds integers; weights must be f32, f16 or bf16", where, stored_name);
    const std::string name = lacks_prefix && stored_name != kHeadName ? prefix + stored_name : stored_name;
    if (!unstack_weights(model.config(), name, tensor, weights))
      weights[with_router_renamed(model.config(), name)] = tensor;
  }
  if (model.config().tables_as_stored().tied) drop_tied_head(model, weights, where, are_equal);
  return weights;
}

void check_weights(const Model& model, const NamedTensors& weights, const std::string& where) {
  std::set<std::string_view> expected;
  for (const Parameter& parameter : model.parameters().base) {
    const Shape shape = stored_shape(model, parameter);
    if (shape.empty()) continue;
    expected.insert(parameter.name);
    const auto found = weights.find(parameter.name);
    if (found == weights.end()) {
      fail_input("{}: the weights lack {}, which the config calls for{}", where, parameter.name,
                 parameter.name == kHeadName ? " as tie_word_embeddings is false" : "");
    }
    if (found->second.shape != shape) {
      fail_input("{}: {} has shape {}, but the config calls for {}", where, parameter.name,
                 to_string(found->second.shape), to_string(shape));
    }
  }
  for (const auto& [name, tensor] : weights) {
    if (!expected.contains(name))
      fail_input("{}: the weights have {}, for which the config has no place", where, name);
  }
}

Adapter canonical_adapter(const Model& model, const Adapter& stored) {
  const std::string prefix = base_prefix(model);
  const ModelConfig& config = model.config();
  const auto prefixed = [&](const std::string& path) {
    return path.starts_with(prefix) || path.starts_with(kHeadPath) ? path : prefix + path;
  };
  Adapter adapter{stored.origin, stored.config};
  for (auto [stored_path, layer] : stored.layers) {
    const std::string path = prefixed(stored_path);
    if (unstack_adapter(config, path, layer, adapter)) continue;
    share_fused_inputs(config, stored, path, layer);
    const std::string name = name_in_config(config, stored.config, stored_path);
    if (is_given(layer.a) && layer.a.shape[0] != stored.config.rank_of(name)) {
      fail_input("{}: the matrices for '{}' have rank {}, but the adapter's config says {}", stored.origin,
                 path, layer.a.shape[0], stored.config.rank_of(name));
    }
    layer.scale = stored.config.scale_of(name);
    adapter.layers[with_router_renamed(config, path)] = std::move(layer);
  }
  for (const auto& [name, weight] : stored.saved)
    adapter.saved[with_router_renamed(config, prefixed(name))] = weight;
  for (const auto& [name, table] : stored.frozen) adapter.frozen[prefixed(name)] = table;
  settle_adapter_tables(model, adapter);
  check_adapter_fits(model.parameters(), adapter);
  return adapter;
}

}  // namespace shoal
