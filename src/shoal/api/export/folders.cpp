#include "shoal/api/export/folders.h"

#include "shoal/api/training/saved_model.h"
#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/formats/model_weights.h"

namespace shoal {
namespace {

DType exported_type(const ExportedModel& model) {
  if (const std::optional<DType> asked = floating_type_named(model.recipe.precision)) return *asked;
  // A checkpoint holds f32 masters; its config has the type that the run's model is saved in.
  const bool is_checkpoint = model.source.base.name.empty();
  const DType stored = saved_type_for(model.description,
                                      {.base = is_checkpoint ? NamedTensors() : model.weights}, DType::bf16);
  return model.quantized && stored == DType::f32 ? DType::bf16 : stored;
}

std::vector<TensorSpec> specs_as(const NamedTensors& tensors, std::optional<DType> type) {
  std::vector<TensorSpec> specs = specs_of(tensors);
  for (TensorSpec& spec : specs) spec.dtype = type.value_or(spec.dtype);
  return specs;
}

// The adapter's own file, since PEFT needs keys that LoraConfig does not keep, such as target_parameters.
Json adapter_config_on_base(const ModelSource& source) {
  const Path origin = source.adapter->origin;
  const Path folder = std::filesystem::is_directory(origin) ? origin : origin.parent_path();
  Json config = read_json_object(folder / kAdapterConfigFile);
  config["base_model_name_or_path"] = source.base.name;
  config["revision"] = source.base.commit.empty() ? Json() : Json(source.base.commit);
  return config;
}

}  // namespace

ExportWriter hf_writer(const ExportedModel& model) {
  return [&model](FileSystem& files, const Path& folder, const ExportReader& read) {
    const DType type = exported_type(model);
    write_model_files(files, folder, model.description, {}, type);
    const Path generation = model.source.text_folder / "generation_config.json";
    if (!model.description.codec && path_exists(generation))
      write_atomically(files, folder / generation.filename(), read_file(generation));
    write_model_weights(files, folder, specs_as(model.weights, type),
                        [&](const TensorSpec& spec) { return read(spec.name); });
  };
}

ExportWriter peft_writer(const ExportedModel& model) {
  if (!model.source.adapter)
    fail_input("{} has no adapter, so it cannot be exported as peft; use --format hf", model.name());
  if (model.source.base.name.empty() || !model.recipe.config.empty())
    fail_input("an adapter cannot name a checkpoint or a changed config as its base; use --format hf");
  const std::string config = dump_json(adapter_config_on_base(model.source), 2) + "\n";
  return [&model, config](FileSystem& files, const Path& folder, const ExportReader&) {
    NamedTensors tensors;
    for (const auto& [path, layer] : model.source.adapter->layers) {
      tensors[lora_a_name(path)] = layer.a;
      tensors[lora_b_name(path)] = layer.b;
    }
    write_atomically(files, folder / kAdapterConfigFile, config);
    write_base_quantization(files, folder, model.quantized);
    if (model.description.codec) model.description.codec->save(files, folder);
    write_safetensors(files, folder / kAdapterWeightsFile,
                      specs_as(tensors, floating_type_named(model.recipe.precision)),
                      [&](const TensorSpec& spec) { return tensors.at(spec.name); });
  };
}

}  // namespace shoal
