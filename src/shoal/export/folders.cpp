#include "shoal/export/folders.h"

#include <algorithm>
#include <regex>

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/export/storage.h"
#include "shoal/loading/base_fingerprint.h"
#include "shoal/loading/saved_model.h"
#include "shoal/models/peft_layout.h"
#include "shoal/models/weights.h"
#include "shoal/text/chat/settings.h"

namespace shoal {
namespace {

std::vector<StorageType> hf_types(const ExportedModel& model) {
  if (const std::optional<DType> asked = floating_type_named(model.recipe.precision))
    return {storage_as(*asked)};
  // A checkpoint holds f32 masters; its config has the type that the run's model may be saved in.
  const bool is_checkpoint = model.source.base.name.empty();
  const DType stored = saved_type_for(model.description,
                                      {.base = is_checkpoint ? NamedTensors() : model.weights}, DType::bf16);
  return types_from(model.quantized && stored == DType::f32 ? DType::f16 : stored);
}

std::vector<TensorSpec> specs_as(const NamedTensors& tensors, DType type) {
  std::vector<TensorSpec> specs = specs_of(tensors);
  for (TensorSpec& spec : specs) spec.dtype = type;
  return specs;
}

// A snapshot in the Hub's cache has a public name too. Any other path tells of this machine.
ModelReference public_name_of(const ModelReference& base) {
  if (!base.commit.empty()) return base;
  static const std::regex kSnapshot(R"(.*/models--(?:([^/]+)--)?([^/]+)/snapshots/([0-9a-f]{40}))");
  std::smatch parts;
  if (!std::regex_match(base.name, parts, kSnapshot)) return {};
  return {parts[1].matched ? parts.str(1) + "/" + parts.str(2) : parts.str(2), parts.str(3)};
}

// The adapter's own file, since PEFT needs keys that LoraConfig does not keep, such as target_parameters.
Json adapter_config_on_base(const ModelSource& source, Reporter& reporter) {
  const Path origin = source.adapter->origin;
  const Path folder = std::filesystem::is_directory(origin) ? origin : origin.parent_path();
  Json config = read_json_object(folder / kAdapterConfigFile);
  chat::drop_local_paths(config);
  const ModelReference base = public_name_of(source.base);
  config["base_model_name_or_path"] = base.name.empty() ? Json() : Json(base.name);
  config["revision"] = base.commit.empty() ? Json() : Json(base.commit);
  if (base.name.empty()) {
    reporter.info(
        "The base is a local folder or file, which the export does not name: give it with --base, or to "
        "PeftModel.from_pretrained.");
  }
  return config;
}

Rounding write_adapter_weights(FileSystem& files, const Path& folder, const NamedTensors& tensors,
                               std::optional<DType> asked) {
  const TensorSource source = [&](const TensorSpec& spec) { return tensors.at(spec.name); };
  const DType first = tensors.begin()->second.dtype;
  const bool is_uniform =
      std::ranges::all_of(tensors, [&](const auto& entry) { return entry.second.dtype == first; });
  const DType type = asked.value_or(is_uniform ? first : DType::f32);
  const std::vector<TensorSpec> specs = specs_as(tensors, type);
  write_safetensors(files, folder / kAdapterWeightsFile, specs, source);
  return choose_storage(specs, source, {}, std::vector{storage_as(type)});
}

}  // namespace

ExportWriter hf_writer(const ExportedModel& model, Reporter& reporter) {
  return [&model, &reporter](FileSystem& files, const Path& folder, const ExportPasses& read) {
    Rounding rounding = choose_export_storage(model, hf_types(model), read.measuring, reporter);
    const DType type = floating_type_named(rounding.type).value_or(DType::f32);
    write_model_files(files, folder, model.description, {}, type);
    write_stored_weights(
        files, folder, model.model, type, [&](const TensorSpec& spec) { return read.writing(spec.name); },
        carried_weights(model.model, model.source.weights), change_metadata(rounding.change));
    return ExportOutcome{rounding};
  };
}

ExportWriter peft_writer(const ExportedModel& model, Reporter& reporter) {
  if (!model.source.adapter)
    fail_input("{} has no adapter, so it cannot be exported as peft; use --format hf", model.name());
  if (!model.recipe.config.empty()) fail_input("an adapter cannot change its base's config; use --format hf");
  const std::string config = dump_json(adapter_config_on_base(model.source, reporter), 2) + "\n";
  return [&model, config](FileSystem& files, const Path& folder, const ExportPasses&) {
    const NamedTensors tensors =
        peft_tensors(model.model, model.source.adapter->config, model.source.adapter->tensors);
    write_atomically(files, folder / kAdapterConfigFile, config);
    write_base_quantization(files, folder, model.quantized);
    write_atomically(files, folder / kBaseFingerprintFile, base_fingerprint(model.source));
    write_text_files(files, folder, model.description);
    return ExportOutcome{
        write_adapter_weights(files, folder, tensors, floating_type_named(model.recipe.precision))};
  };
}

}  // namespace shoal
