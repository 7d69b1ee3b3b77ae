#include "shoal/formats/peft_layout.h"

#include "shoal/tensor/host_matrix.h"

namespace shoal {
namespace {

constexpr std::string_view kFrozenTablesFile = "frozen_tables.safetensors";

void write_tensors(FileSystem& files, const Path& file, const NamedTensors& tensors) {
  write_safetensors(files, file, specs_of(tensors),
                    [&](const TensorSpec& spec) { return tensors.at(spec.name); });
}

// One pair for all of a layer's experts: their rows of A lie together, and their columns of B alternate.
// Each expert's B is those of `layers`, one above the other. False if the experts have no such layers.
bool fuse_experts(NamedTensors& tensors, const std::string& experts, const std::vector<std::string>& layers,
                  const std::string& fused_path) {
  std::vector<float> a;
  std::vector<float> b;
  Shape shape;
  int64_t count = 0;
  for (;; ++count) {
    const auto own_a = tensors.extract(lora_a_name(fmt::format("{}.{}.{}", experts, count, layers.front())));
    if (own_a.empty()) break;
    shape = own_a.mapped().shape;
    std::ranges::copy(float_values(own_a.mapped()), std::back_inserter(a));
    for (const std::string& layer : layers) {
      const std::string name = lora_b_name(fmt::format("{}.{}.{}", experts, count, layer));
      std::ranges::copy(float_values(tensors.at(name)), std::back_inserter(b));
      tensors.erase(name);
    }
  }
  if (count == 0) return false;
  const int64_t each = std::ssize(b) / count;
  tensors[lora_a_name(fused_path)] = tensor_of_floats({count * shape[0], shape[1]}, std::move(a));
  HostTensor& fused_b = tensors[lora_b_name(fused_path)] =
      transpose_of(tensor_of_floats({count, each}, std::move(b)));
  fused_b.shape = {each / shape[0], count * shape[0]};
  return true;
}

void fuse_all_experts(const LoraConfig& config, NamedTensors& tensors) {
  std::map<std::string, bool> mixtures;  // by the experts' path: whether they have Mixtral's names
  for (const auto& [name, tensor] : tensors) {
    const size_t at = name.find(".experts.0.");
    if (at != std::string::npos && name.starts_with(kPeftPrefix))
      mixtures[name.substr(kPeftPrefix.size(), at - kPeftPrefix.size())] = name[at + 11] == 'w';
  }
  for (const auto& [mixture, is_mixtral] : mixtures) {
    const std::string experts = mixture + ".experts";
    const std::string fused = mixture.substr(0, mixture.rfind('.')) + ".mlp.experts";
    // PEFT wraps the experts once for each parameter, the down projection's outermost.
    const bool has_down = config.targets_parameter(fused + ".down_proj") &&
                          fuse_experts(tensors, experts, {is_mixtral ? "w2" : "down_proj"}, fused);
    if (config.targets_parameter(fused + ".gate_up_proj")) {
      fuse_experts(tensors, experts, {is_mixtral ? "w1" : "gate_proj", is_mixtral ? "w3" : "up_proj"},
                   has_down ? fused + ".base_layer" : fused);
    }
  }
}

// transformers holds every family's router at mlp.gate.
std::string with_router_in_mlp(std::string name) {
  constexpr std::string_view kRouter = ".block_sparse_moe.gate.";
  const size_t at = name.find(kRouter);
  return at == std::string::npos ? name : name.replace(at, kRouter.size(), ".mlp.gate.");
}

void add_saved_weight(const LoraConfig& config, const std::string& name, const HostTensor& weight,
                      NamedTensors& result) {
  const std::string prefix(kPeftPrefix);
  const std::string renamed = with_router_in_mlp(name);
  result[prefix + (config.saves(renamed) ? renamed : name)] = weight;
  if (config.ensures_tying && is_token_embedding(name.substr(0, name.rfind('.'))))
    result[prefix + kHeadPath + ".weight"] = weight;
}

}  // namespace

NamedTensors peft_tensors(const LoraConfig& config, const NamedTensors& tensors) {
  NamedTensors result;
  for (const auto& [name, tensor] : tensors) {
    const bool is_a = name.ends_with(kLoraASuffix);
    const std::string layer =
        is_a || name.ends_with(kLoraBSuffix) ? name.substr(0, name.size() - kLoraASuffix.size()) : "";
    if (name.starts_with(kSavedPrefix)) {
      add_saved_weight(config, name.substr(kSavedPrefix.size()), tensor, result);
    } else if (is_token_embedding(layer) || has_ending(layer, "wpe")) {
      result[layer + (is_a ? ".lora_embedding_B" : ".lora_embedding_A")] = transpose_of(tensor);
      if (config.ensures_tying && is_token_embedding(layer))
        result[is_a ? lora_a_name(kHeadPath) : lora_b_name(kHeadPath)] = tensor;
    } else {
      result[config.target_parameters.empty() ? name : with_router_in_mlp(name)] = tensor;
    }
  }
  fuse_all_experts(config, result);
  return result;
}

std::string frozen_table_name(const std::string& path, bool has_pair, bool has_rows) {
  return fmt::format("{}{}{}{}.weight", kPeftPrefix, path, has_pair ? ".base_layer" : "",
                     has_rows ? ".token_adapter.base_layer" : "");
}

void write_frozen_tables(FileSystem& files, const Path& folder, const NamedTensors& tables) {
  if (!tables.empty()) write_tensors(files, folder / kFrozenTablesFile, tables);
}

NamedTensors with_frozen_tables(const Path& folder, NamedTensors trained) {
  if (path_exists(folder / kFrozenTablesFile))
    trained.merge(read_safetensors(folder / kFrozenTablesFile).tensors);
  return trained;
}

void write_trained_adapter(FileSystem& files, const Path& folder, const std::vector<TensorSpec>& trained,
                           const TensorSource& source) {
  NamedTensors tensors;
  for (const TensorSpec& spec : trained) tensors[spec.name] = source(spec).copied_as(spec.dtype);
  write_tensors(files, folder / kAdapterWeightsFile,
                peft_tensors(read_lora_config(folder / kAdapterConfigFile),
                             with_frozen_tables(folder, std::move(tensors))));
  files.remove_all(folder / kFrozenTablesFile);
}

}  // namespace shoal
