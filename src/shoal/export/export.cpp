#include "shoal/export/export.h"

#include "shoal/base/error.h"
#include "shoal/base/watched_file.h"
#include "shoal/base/wording.h"
#include "shoal/export/destination.h"
#include "shoal/export/folders.h"
#include "shoal/export/gguf_settings.h"
#include "shoal/export/gguf_tensors.h"
#include "shoal/export/gguf_tokenizer.h"
#include "shoal/export/modelfile.h"
#include "shoal/export/storage.h"
#include "shoal/infer/generation_config.h"
#include "shoal/nn/lora.h"

namespace shoal {
namespace {

// Unwinds the writing, which removes what there is of the output.
struct ExportStopped : std::exception {};

constexpr const char* kOllamaWeightsFile = "model.gguf";

void check_export_flags(const Recipe& recipe) {
  if (recipe.format.empty()) fail_input("no format given; add --format hf, peft, gguf or ollama");
}

ExportWriter gguf_writer(const ExportedModel& model, Reporter& reporter) {
  GgufMetadata settings = gguf_settings(model, reporter);
  add_gguf_tokenizer(model, settings, reporter);
  if (const auto lost = keys_beyond_defaults(model.source.text_folder); !lost.empty())
    reporter.warn(fmt::format(
        "a GGUF file has no place for these keys of generation_config.json, so its answers may differ: {}",
        comma_list(lost)));
  return [&model, &reporter, settings](FileSystem& files, const Path& file, const ExportPasses& read) {
    Rounding rounding = choose_export_storage(model, gguf_storage_types(model), read.measuring, reporter);
    const GgufType type = gguf_type_named(rounding.type);
    GgufMetadata metadata = settings;
    add_gguf_file_type(type, metadata);
    write_gguf(files, file, metadata, gguf_tensors(model, type, read.writing));
    return rounding;
  };
}

ExportWriter ollama_writer(const ExportedModel& model, Reporter& reporter) {
  const std::string text = modelfile(model, kOllamaWeightsFile, reporter);
  const ExportWriter write_weights = gguf_writer(model, reporter);
  return [=](FileSystem& files, const Path& folder, const ExportPasses& read) {
    write_atomically(files, folder / "Modelfile", text);
    return write_weights(files, folder / kOllamaWeightsFile, read);
  };
}

ExportWriter writer_for(const ExportedModel& model, Reporter& reporter) {
  const std::string& format = model.recipe.format;
  if (format == "hf") return hf_writer(model, reporter);
  if (format == "peft") return peft_writer(model, reporter);
  return format == "gguf" ? gguf_writer(model, reporter) : ollama_writer(model, reporter);
}

ExportReader pass_over(const ExportedModel& model, std::string_view task, Reporter& reporter,
                       const std::atomic<bool>& stop) {
  Progress progress{.task = task, .unit = Progress::Unit::bytes};
  for (const auto& [name, tensor] : model.weights) progress.total += std::ssize(tensor.bytes);
  return [&model, &reporter, &stop, progress](const std::string& name) mutable {
    if (stop) throw ExportStopped();
    progress.done += std::ssize(model.weights.at(name).bytes);
    reporter.progress(progress);
    return model.merged(name);
  };
}

void check_sources_unchanged(const ExportedModel& model) {
  WatchedFiles sources;
  sources.add_all(model.weights);
  if (model.adapter) sources.add_all(adapter_tensors(*model.adapter, 0));
  sources.check();
}

}  // namespace

struct Export::State {
  State(const Recipe& recipe, const Path& out, Reporter& listener)
      : reporter(listener),
        destination(out, recipe.format == "gguf" ? Destination::Kind::file : Destination::Kind::folder),
        model(recipe, reporter),
        writer(writer_for(model, reporter)) {}

  Reporter& reporter;
  Destination destination;
  ExportedModel model;
  ExportWriter writer;
  Rounding rounding;
};

Export::Export(const Recipe& recipe, const Path& out, Reporter& reporter) {
  check_export_flags(recipe);
  state_ = std::make_unique<State>(recipe, out, reporter);
}

Export::~Export() = default;

std::optional<uint64_t> Export::write(FileSystem& files, const std::atomic<bool>& stop) {
  Reporter& reporter = state_->reporter;
  const ExportPasses passes{pass_over(state_->model, "measure", reporter, stop),
                            pass_over(state_->model, "export", reporter, stop)};
  uint64_t bytes = 0;
  try {
    bytes = state_->destination.publish(files, [&](const Path& path) {
      state_->rounding = state_->writer(files, path, passes);
      check_sources_unchanged(state_->model);
    });
  } catch (const ExportStopped&) {
    return std::nullopt;
  }
  const std::string fact = "weights are in " + state_->rounding.describe();
  if (state_->rounding.keeps_enough()) {
    reporter.info("The " + fact);
  } else {
    reporter.warn("the " + fact);
  }
  return bytes;
}

const Rounding& Export::rounding() const { return state_->rounding; }

}  // namespace shoal
