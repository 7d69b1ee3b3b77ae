// LoRA adapters as PEFT stores them.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "shoal/base/files.h"
#include "shoal/tensor/host_tensor.h"

namespace shoal {

constexpr std::string_view kAdapterConfigFile = "adapter_config.json";
constexpr std::string_view kAdapterWeightsFile = "adapter_model.safetensors";

struct LoraConfig {
  int64_t rank = 0;
  double alpha = 0;
  bool rslora = false;
  std::vector<std::string> targets;  // endings of layers' paths
  bool transposed = false;           // the base stores its weights as [in, out]
  std::string base;                  // a Hub id or a folder
  std::string revision;
  // Exceptions to rank and alpha, each for the layers whose paths end in its name. The first match counts.
  std::vector<std::pair<std::string, double>> ranks, alphas;

  int64_t rank_of(const std::string& path) const;
  float scale_of(const std::string& path) const;
};

struct AdapterLayer {
  HostTensor a;  // [rank, in]
  HostTensor b;  // [out, rank]
  float scale = 1;
};

struct Adapter {
  std::string origin;  // for messages
  LoraConfig config;
  std::map<std::string, AdapterLayer> layers;  // by the path of the layer adapted
};

// Throws InputError, naming it, for an option that would change the result and is not supported.
LoraConfig read_lora_config(const Path& file);
std::string lora_config_json(const LoraConfig& config);

// How the base was quantised while the adapter in `folder` trained. PEFT's config has no place for that, so
// it has a file of its own, which other programs ignore.
std::optional<DType> read_base_quantization(const Path& folder);
void write_base_quantization(FileSystem& files, const Path& folder, std::optional<DType> dtype);

// Pairs up the matrices. Throws InputError for a tensor that is not half of such a pair.
Adapter make_adapter(const LoraConfig& config, const NamedTensors& tensors, const std::string& origin);

std::string lora_a_name(const std::string& path);
std::string lora_b_name(const std::string& path);

}  // namespace shoal
