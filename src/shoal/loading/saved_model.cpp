#include "shoal/loading/saved_model.h"

#include "shoal/base/json.h"
#include "shoal/base/json_fields.h"
#include "shoal/loading/hub_tensors.h"
#include "shoal/loading/run_start.h"
#include "shoal/models/config_spellings.h"
#include "shoal/models/peft_layout.h"
#include "shoal/models/weights.h"
#include "shoal/text/chat/settings.h"
#include "shoal/text/saved_tokenizer.h"

namespace shoal {
namespace {

void write_model_config(FileSystem& files, const Path& folder, Json config, const ModelConfig& model,
                        DType type) {
  spell_for_all_versions(config, model, type);
  chat::drop_local_paths(config);
  write_atomically(files, folder / "config.json", dump_json(config, 2) + "\n");
}

void write_tensors(FileSystem& files, const Path& file, const NamedTensors& tensors) {
  write_safetensors(files, file, specs_of(tensors),
                    [&](const TensorSpec& spec) { return cluster::fetched(tensors.at(spec.name)); });
}

void copy_model_files(FileSystem& files, const Path& from, const Path& to) {
  files.make_folders(to);
  for (const std::string& name : list_folder(from)) {
    if (std::filesystem::is_directory(from / name)) {
      copy_model_files(files, from / name, to / name);
    } else if (name != kFrozenTensorsFile && name != kRunStartFile) {
      write_atomically(files, to / name, read_file(from / name));
    }
  }
}

}  // namespace

DType saved_type_for(const ModelDescription& description, const StartingWeights& start, DType precision) {
  if (precision == DType::f32) return DType::f32;
  if (!start.base.empty()) {
    const auto is_smaller = [](const auto& a, const auto& b) {
      return element_count(a.second.shape) < element_count(b.second.shape);
    };
    const auto is_quantised = [](const auto& entry) {
      return stored_parts(entry.second).front().dtype >= DType::u8;
    };
    if (std::ranges::any_of(start.base, is_quantised)) return DType::f16;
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
    write_model_config(files, folder, parse_json(description.config_json, "the config"), description.config,
                       saved_type);
    record_run_start(files, folder, start);
  }
  if (const NamedTensors& frozen = start.lora ? start.frozen_tables : start.carried; !frozen.empty())
    write_tensors(files, folder / kFrozenTensorsFile, frozen);
  write_text_files(files, folder, description);
}

void write_text_files(FileSystem& files, const Path& folder, const ModelDescription& description) {
  if (!description.codec) {
    if (const Path& file = description.generation_file; !file.empty())
      write_atomically(files, folder / file.filename(), read_file(file));
    return;
  }
  description.codec->save(files, folder);
  suit_saved_tokenizer(files, folder, description.codec->tokenizer(), description.config.model_type);
}

void follow_base(FileSystem& files, const RunPaths& run, const LoraConfig& lora) {
  for (const Path& file : {run.model_files() / kAdapterConfigFile, run.model() / kAdapterConfigFile}) {
    if (std::filesystem::exists(file) && read_lora_config(file).base != lora.base)
      write_atomically(files, file, lora_config_json(lora));
  }
}

void write_model(FileSystem& files, const Path& folder, const RunPaths& run, const Model& model,
                 const std::vector<TensorSpec>& specs, const TensorSource& source, Reporter& reporter) {
  copy_model_files(files, run.model_files(), folder);
  NamedTensors others = with_frozen_tensors(run.model_files(), {});
  if (std::filesystem::exists(folder / kAdapterConfigFile)) {
    for (const TensorSpec& spec : specs)
      others[spec.name] = source({spec.name, DType::f32, spec.shape}).copied_as(DType::f32);
    write_tensors(files, folder / kAdapterWeightsFile,
                  peft_tensors(model, read_lora_config(folder / kAdapterConfigFile), others));
    return;
  }
  const DType narrowest = specs.front().dtype;
  const Rounding rounding = choose_storage(specs, source, tune_of_run(run, narrowest != DType::f32, reporter),
                                           types_from(narrowest));
  const DType type = floating_type_named(rounding.type).value_or(DType::f32);
  write_model_config(files, folder, read_json_object(folder / "config.json"), model.config(), type);
  write_stored_weights(files, folder, model, type, source, others, change_metadata(rounding.change));
  reporter.info("Saved in " + rounding.describe());
}

}  // namespace shoal
