#include "shoal/api/training/saved_model.h"

#include "shoal/base/json.h"
#include "shoal/base/json_fields.h"
#include "shoal/formats/model_weights.h"
#include "shoal/models/families.h"

namespace shoal {

DType saved_type_for(const ModelDescription& description, const StartingWeights& start, DType precision) {
  if (precision == DType::f32) return DType::f32;
  if (!start.base.empty()) {
    const auto is_smaller = [](const auto& a, const auto& b) {
      return a.second.bytes.size() < b.second.bytes.size();
    };
    return std::ranges::max_element(start.base, is_smaller)->second.dtype;
  }
  const Json config = parse_json(description.config_json, "the config");
  const JsonFields fields(config, "the config");
  return floating_type_named(fields.text("dtype", fields.text("torch_dtype", ""))).value_or(DType::f32);
}

void write_model_files(FileSystem& files, const Path& folder, const ModelDescription& description,
                       const StartingWeights& start, DType saved_type) {
  if (start.lora) {
    write_atomically(files, folder / kAdapterConfigFile, lora_config_json(*start.lora));
    write_base_quantization(files, folder, start.quantized);
  } else {
    Json config = parse_json(description.config_json, "the config");
    config["model_type"] = description.config.family;
    config["architectures"] = Json::array({family_of(description.config).architecture});
    // transformers 4 reads one key, and transformers 5 the other.
    config["dtype"] = config["torch_dtype"] = torch_name_of(saved_type);
    write_atomically(files, folder / "config.json", dump_json(config, 2) + "\n");
  }
  if (description.codec) description.codec->save(files, folder);
}

void follow_base(FileSystem& files, const RunPaths& run, const LoraConfig& lora) {
  for (const Path& file : {run.model_files() / kAdapterConfigFile, run.model() / kAdapterConfigFile}) {
    if (std::filesystem::exists(file) && read_lora_config(file).base != lora.base)
      write_atomically(files, file, lora_config_json(lora));
  }
}

void write_model(FileSystem& files, const Path& folder, const Path& model_files,
                 const std::vector<TensorSpec>& specs, const TensorSource& source) {
  for (const auto& entry : std::filesystem::directory_iterator(model_files)) {
    if (entry.is_regular_file())
      write_atomically(files, folder / entry.path().filename(), read_file(entry.path()));
  }
  if (std::filesystem::exists(folder / kAdapterConfigFile)) {
    write_safetensors(files, folder / kAdapterWeightsFile, specs, source);
  } else {
    write_model_weights(files, folder, specs, source);
  }
}

}  // namespace shoal
