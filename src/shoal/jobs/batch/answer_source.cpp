#include "shoal/jobs/batch/answer_source.h"

#include "shoal/base/hash.h"
#include "shoal/loading/data_options.h"
#include "shoal/loading/hub_tensors.h"
#include "shoal/loading/model_description.h"
#include "shoal/models/model.h"
#include "shoal/nn/lora.h"
#include "shoal/recipe/settings.h"
#include "shoal/text/chat/settings.h"

namespace shoal::batch {
namespace {

// Tells a run that has been trained further from its earlier self, and lets a model move. Training changes
// the start of nearly every tensor, so the rest need not be read. Weights that are still on the Hub are
// known by their commit.
std::string weights_fingerprint(const ModelSource& source, bool by_commit) {
  uint64_t hash = by_commit ? checksum(source.base.pinned()) : 0;
  const auto add = [&](const HostTensor& tensor) {
    for (const HostTensor& part : stored_parts(tensor)) hash = checksum(part.bytes.substr(0, 4096), hash);
  };
  if (!by_commit) {
    for (const auto& [name, tensor] : source.weights.tensors) add(tensor);
  }
  if (source.adapter) {
    for (const auto& [path, layer] : source.adapter->layers) add(layer.b);
  }
  return fmt::format("weights {:016x}", hash);
}

// All else that changes the arithmetic.
std::string arithmetic_fingerprint(const ModelSource& source, const ModelConfig& config) {
  uint64_t hash = 0;
  const Model model(config);
  for (const auto& [name, sum] : model.parameters().constants) hash = checksum(name, hash + sum);
  if (source.adapter) {
    for (const auto& [path, layer] : source.adapter->layers)
      hash = checksum(std::to_string(source.adapter->config.scale_of(path)), hash);
    for (const auto& [name, tensor] : adapter_tensors(*source.adapter, 0))
      hash = checksum(tensor.bytes, hash);
  }
  return fmt::format("{:016x}", hash);
}

// Without what the flags replace or add, which is compared under their names.
std::string text_files_fingerprint(const ModelSource& source, const Tokenizer& tokenizer,
                                   bool has_other_template) {
  ChatOptions options;
  if (has_other_template) options.template_text = "";
  const chat::Settings settings = chat::read_settings(source.text_folder, tokenizer, options);
  Json all = {settings.generation_config, settings.stop_tokens, settings.template_args,
              settings.system ? Json(*settings.system) : Json()};
  for (const auto& [name, own] : settings.templates) all.push_back(checksum(own.text, checksum(name)));
  return fmt::format("{:016x}", checksum(dump_json(all)));
}

}  // namespace

AnswerSource describe_answer_source(const Recipe& recipe, Reporter& reporter) {
  AnswerSource answers{.settings = {{"MODEL", recipe.model}}, .has_template = !recipe.raw};
  for (const char* key : {"config", "template_arg", "system", "max_tokens", "temperature", "top_k", "top_p",
                          "generation_config", "seed", "adapter", "quantize"})
    answers.settings[flag_name(key)] = find_setting(key)->get(recipe);
  if (!recipe.endpoint.empty()) return answers;

  const ModelSource source = open_recipe_model(recipe, files_to_run(recipe), reporter);
  const ChatOptions chat = chat_options(recipe);
  const ModelDescription description = describe_model(recipe, source, chat);
  answers.codec = description.codec;
  constexpr const char* kArithmetic = "MODEL's config or adapter";
  answers.settings[kArithmetic] = arithmetic_fingerprint(source, description.config);
  answers.synonyms[kArithmetic] = nullptr;
  answers.settings["MODEL"] =
      weights_fingerprint(source, cluster::has_tensors_on_hub(source.weights.tensors));
  answers.synonyms["MODEL"] = weights_fingerprint(source, true);
  answers.settings["--chat-template"] =
      chat.template_text ? Json(fmt::format("template {:016x}", checksum(*chat.template_text))) : Json();
  if (answers.codec) {
    constexpr const char* kName = "MODEL's templates and generation config";
    answers.settings[kName] =
        text_files_fingerprint(source, answers.codec->tokenizer(), chat.template_text.has_value());
    answers.synonyms[kName] = nullptr;  // where none was recorded, there is nothing to compare
  }
  answers.has_template = answers.has_template && answers.codec && answers.codec->has_template();
  answers.answer_tokens = generation_defaults(recipe, source).max_tokens;
  return answers;
}

}  // namespace shoal::batch
