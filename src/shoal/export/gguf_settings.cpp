#include "shoal/export/gguf_settings.h"

#include "shoal/base/error.h"
#include "shoal/models/family.h"

namespace shoal {
namespace {

// llama.cpp samples unless told otherwise, and by default penalises only the last 64 tokens.
void add_sampling(const Sampling& sampling, GgufMetadata& metadata) {
  metadata.add_f32("general.sampling.temp", sampling.temperature);
  if (sampling.repetition_penalty != 1) {
    metadata.add_f32("general.sampling.penalty_repeat", sampling.repetition_penalty);
    metadata.add_i32("general.sampling.penalty_last_n", -1);
  }
  if (sampling.temperature == 0) return;
  // transformers' order. llama.cpp's own applies the temperature after the filters.
  metadata.add_text("general.sampling.sequence",
                    "penalties;dry;temperature;top_n_sigma;top_k;top_p;min_p;typ_p;xtc");
  metadata.add_i32("general.sampling.top_k", sampling.top_k);
  metadata.add_f32("general.sampling.top_p", sampling.top_p);
  metadata.add_f32("general.sampling.min_p", sampling.min_p);
}

}  // namespace

GgufForm gguf_form_of(const ExportedModel& model) {
  GgufForm form = model.description.config.family->gguf_form();
  if (!form.unsupported.empty()) refuse_for_gguf(model, form.unsupported);
  return form;
}

GgufMetadata gguf_settings(const ExportedModel& model, Reporter& reporter) {
  const ModelConfig& config = model.description.config;
  GgufForm form = gguf_form_of(model);
  if (form.context < config.context) {
    reporter.warn(fmt::format("llama.cpp has no sliding_window for {}, so the context is cut from {} to {}",
                              config.model_type, config.context, form.context));
  }
  if (!form.approximation.empty()) reporter.warn("llama.cpp " + form.approximation);
  GgufMetadata metadata;
  metadata.add_text("general.architecture", form.architecture);
  metadata.add_text("general.type", "model");
  metadata.add_u32("general.quantization_version", 2);
  form.settings.insert({{"vocab_size", config.vocabulary},
                        {"context_length", form.context},
                        {"block_count", std::ssize(config.layers)},
                        {"embedding_length", config.width}});
  for (const auto& [name, value] : form.settings) {
    const std::string key = form.architecture + "." + name;
    if (const auto* size = std::get_if<int64_t>(&value)) metadata.add_u32(key, *size);
    if (const auto* number = std::get_if<double>(&value)) metadata.add_f32(key, *number);
    if (const auto* flag = std::get_if<bool>(&value)) metadata.add_flag(key, *flag);
    if (const auto* text = std::get_if<std::string>(&value)) metadata.add_text(key, *text);
    if (const auto* sizes = std::get_if<std::vector<int32_t>>(&value)) metadata.add_list(key, *sizes);
    if (const auto* flags = std::get_if<std::vector<bool>>(&value)) metadata.add_list(key, *flags);
  }
  add_sampling(own_generation_defaults(model.source).sampling, metadata);
  return metadata;
}

void refuse_for_gguf(const ExportedModel& model, std::string_view feature) {
  fail_input("{} has {}, which llama.cpp cannot represent; --format hf can", model.name(), feature);
}

}  // namespace shoal
