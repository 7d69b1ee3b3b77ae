// LoRA adapters as PEFT stores them.
#pragma once

#include <fmt/format.h>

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

  bool dora = false;
  double dropout = 0;
  // Endings of paths: of parameters that are adapted, such as fused experts, and of modules that train whole.
  std::vector<std::string> target_parameters, modules_to_save;
  // trainable_token_indices, by the ending of a table's path; "" stands for the tokens' embedding.
  std::map<std::string, std::vector<int32_t>> tokens;
  bool ensures_tying = false;  // a tied head shares the embedding's pair, or its saved table
  std::string excluded;        // a regular expression, for a new config's exclude_modules
  std::string stored_json;     // what it was read from, whose other keys are written back

  int64_t rank_of(const std::string& path) const;
  float scale_of(const std::string& path) const;
  bool targets_parameter(const std::string& name) const;
  bool saves(const std::string& name) const;  // whether the parameter is in one of modules_to_save
  std::vector<int32_t> tokens_of(const std::string& path, bool embeds_tokens) const;
};

// The paths of the layers whose tensors a layer uses in place of its own; empty where it does not.
struct SharedTensors {
  std::string a, b, rows;
};

// The weight becomes W + scale * B A, with any rows replaced in W first; DoRA then gives each output the
// norm in `magnitudes`. An embedding counts as [out, in] with a row for each token, like the head, so its
// pair is PEFT's transposed, and its magnitudes are those of its columns. Each tensor may be absent.
struct AdapterLayer {
  HostTensor a;  // [rank, in]
  HostTensor b;  // [out, rank]
  float scale = 1;
  HostTensor magnitudes;
  HostTensor rows;  // [tokens, in]
  std::vector<int32_t> tokens;
  SharedTensors shares;
};

inline bool is_given(const HostTensor& tensor) { return !tensor.shape.empty(); }

struct Adapter {
  std::string origin;  // for messages
  LoraConfig config;
  std::map<std::string, AdapterLayer> layers;  // by the path of the layer adapted
  // Weights that replace the base's, under their names: those that train, and tables that do not.
  NamedTensors saved, frozen;
  NamedTensors tensors;  // all of the above, as make_adapter was given them
};

// Whether the ending is whole components of the path, as PEFT matches names.
bool has_ending(std::string_view path, std::string_view ending);

// Throws InputError, naming it, for an option that would change the result and is not supported.
LoraConfig read_lora_config(const Path& file);
std::string lora_config_json(const LoraConfig& config);

// How the base was quantised while the adapter in `folder` trained. PEFT's config has no place for that, so
// it has a file of its own, which other programs ignore.
std::optional<DType> read_base_quantization(const Path& folder);
void write_base_quantization(FileSystem& files, const Path& folder, std::optional<DType> dtype);

// From the tensors of PEFT's file, or of a checkpoint. Throws InputError for one of an unknown kind.
Adapter make_adapter(const LoraConfig& config, const NamedTensors& tensors, const std::string& origin);

// The names of an adapter's parameters, and so of a checkpoint's tensors. models/peft_layout.h turns them
// into PEFT's where those differ.
constexpr std::string_view kPeftPrefix = "base_model.model.";
constexpr std::string_view kSavedPrefix = "modules_to_save.";  // before a name in the base
constexpr std::string_view kLoraASuffix = ".lora_A.weight";
constexpr std::string_view kLoraBSuffix = ".lora_B.weight";
constexpr std::string_view kRowsSuffix = ".token_adapter.trainable_tokens_delta";
constexpr std::string_view kMagnitudesSuffix = ".lora_magnitude_vector";
inline std::string peft_name(const std::string& path, std::string_view suffix) {
  return fmt::format("{}{}{}", kPeftPrefix, path, suffix);
}
inline std::string lora_a_name(const std::string& path) { return peft_name(path, kLoraASuffix); }
inline std::string lora_b_name(const std::string& path) { return peft_name(path, kLoraBSuffix); }
inline std::string magnitudes_name(const std::string& path) { return peft_name(path, kMagnitudesSuffix); }
inline std::string token_rows_name(const std::string& path) { return peft_name(path, kRowsSuffix); }
inline std::string saved_weight_name(const std::string& name) {
  return fmt::format("{}{}", kSavedPrefix, name);
}
// The name in PEFT's file of a table that does not train itself, under a pair or some rows that do.
std::string frozen_table_name(const std::string& path, bool has_pair, bool has_rows);

}  // namespace shoal
