#include "shoal/api/export.h"

#include "shoal/api/export/destination.h"
#include "shoal/api/export/folders.h"
#include "shoal/api/export/gguf_settings.h"
#include "shoal/api/export/gguf_tensors.h"
#include "shoal/api/export/gguf_tokenizer.h"
#include "shoal/api/export/modelfile.h"
#include "shoal/base/error.h"

namespace shoal {
namespace {

// Unwinds the writing, which removes what there is of the output.
struct ExportStopped : std::exception {};

constexpr const char* kOllamaWeightsFile = "model.gguf";

void check_export_flags(const Recipe& recipe) {
  if (recipe.format.empty()) fail_input("no format given; add --format hf, peft, gguf or ollama");
  if (!recipe.gguf_type.empty() && (recipe.format == "hf" || recipe.format == "peft"))
    fail_input("--gguf-type is for --format gguf or ollama; --precision sets the type of {}", recipe.format);
}

GgufType gguf_type_of(const Recipe& recipe) {
  if (recipe.gguf_type == "q8_0") return GgufType::q8_0;
  return recipe.gguf_type == "q4_0" ? GgufType::q4_0 : GgufType::f16;
}

ExportWriter gguf_writer(const ExportedModel& model, Reporter& reporter) {
  const GgufType type = gguf_type_of(model.recipe);
  GgufSettings settings = gguf_settings(model, type, reporter);
  add_gguf_tokenizer(model, settings.metadata, reporter);
  return [&model, type, settings](FileSystem& files, const Path& file, const ExportReader& read) {
    write_gguf(files, file, settings.metadata, gguf_tensors(model, settings, type, read));
  };
}

ExportWriter ollama_writer(const ExportedModel& model, Reporter& reporter) {
  const std::string text = modelfile(model, kOllamaWeightsFile, reporter);
  const ExportWriter write_weights = gguf_writer(model, reporter);
  return [=](FileSystem& files, const Path& folder, const ExportReader& read) {
    write_weights(files, folder / kOllamaWeightsFile, read);
    write_atomically(files, folder / "Modelfile", text);
  };
}

ExportWriter writer_for(const ExportedModel& model, Reporter& reporter) {
  const std::string& format = model.recipe.format;
  if (format == "hf") return hf_writer(model);
  if (format == "peft") return peft_writer(model);
  return format == "gguf" ? gguf_writer(model, reporter) : ollama_writer(model, reporter);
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
};

Export::Export(const Recipe& recipe, const Path& out, Reporter& reporter) {
  check_export_flags(recipe);
  state_ = std::make_unique<State>(recipe, out, reporter);
}

Export::~Export() = default;

std::optional<uint64_t> Export::write(FileSystem& files, const std::atomic<bool>& stop) {
  const ExportedModel& model = state_->model;
  Progress progress{.task = "export", .unit = Progress::Unit::bytes};
  for (const auto& [name, tensor] : model.weights) progress.total += std::ssize(tensor.bytes);
  const ExportReader read = [&](const std::string& name) {
    if (stop) throw ExportStopped();
    progress.done += std::ssize(model.weights.at(name).bytes);
    state_->reporter.progress(progress);
    return model.merged(name);
  };
  try {
    return state_->destination.publish(files, [&](const Path& path) { state_->writer(files, path, read); });
  } catch (const ExportStopped&) {
    return std::nullopt;
  }
}

}  // namespace shoal
