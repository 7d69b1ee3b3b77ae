#include "shoal/api/served_model.h"

#include <algorithm>

#include "shoal/api/data_options.h"
#include "shoal/api/loaded_model.h"
#include "shoal/base/memory.h"
#include "shoal/infer/engine.h"
#include "shoal/models/weights.h"
#include "shoal/nn/lora.h"

namespace shoal {
namespace {

constexpr int64_t kMostChoices = 1024;
constexpr int64_t kCompletionTokens = 16;  // OpenAI's default

openai::ServedName served_name(std::string name, int32_t adapter, TextCodec codec, const ModelSource& source,
                               const Recipe& recipe) {
  return {std::move(name), adapter, std::move(codec), generation_defaults(recipe, source)};
}

// The adapter keeps the template, system message and stop tokens that it was trained with.
openai::ServedName add_served_adapter(LoadedModel& loaded, const std::string& name, const std::string& path,
                                      int32_t index, const Recipe& recipe, Reporter& reporter) try {
  const std::string base = loaded.source.base.name.empty() ? recipe.model : loaded.source.base.pinned();
  const ModelSource source = open_model(path, base, HubFiles::weights, reporter);
  if (!source.adapter) fail_input("it is a whole model, not a LoRA adapter");
  add_adapter(*loaded.backend, loaded.model.parameters(), canonical_adapter(loaded.model, *source.adapter),
              {loaded.precision});
  const bool has_own_text = recipe.tokenizer.empty() && has_tokenizer(source.text_folder);
  TextCodec codec =
      has_own_text ? TextCodec::load(source.text_folder, chat_options(recipe)) : codec_of(loaded);
  if (codec.tokenizer().size() != codec_of(loaded).tokenizer().size())
    fail_input("its tokenizer is not the model's");
  return served_name(name, index, std::move(codec), source, recipe);
} catch (const InputError& error) {
  fail_input("--adapter {}={}: {}", name, path, error.what());
}

std::vector<openai::ServedName> served_names(LoadedModel& loaded, const Recipe& recipe, Reporter& reporter) {
  int32_t last_adapter = loaded.source.adapter ? 0 : kNoAdapter;
  std::vector<openai::ServedName> names = {served_name(recipe.name.empty() ? recipe.model : recipe.name,
                                                       last_adapter, codec_of(loaded), loaded.source,
                                                       recipe)};
  for (const auto& [name, path] : recipe.adapter) {
    if (name.empty() || std::ranges::count(names, name, &openai::ServedName::name) > 0)
      fail_input("--adapter {}={} needs a name that neither the model nor another adapter has", name, path);
    names.push_back(add_served_adapter(loaded, name, path, ++last_adapter, recipe, reporter));
  }
  return names;
}

EngineOptions engine_options(const LoadedModel& loaded, const Recipe& recipe) {
  const ModelConfig& config = loaded.model.config();
  if (recipe.context > config.context)
    fail_input("--context {} is more than the model's {} positions", recipe.context.value_or(0),
               config.context);
  SchedulerOptions scheduler{.precision = loaded.precision,
                             .cache = cache_type_named(recipe.kv_dtype),
                             .context = recipe.context.value_or(0),
                             .max_running = recipe.max_batch};
  scheduler.cache_tokens =
      recipe.cache_tokens.value_or(cache_tokens_within(available_memory(), config, scheduler));
  return {scheduler, recipe.max_queue};
}

}  // namespace

struct ServedModel::State {
  State(const Recipe& recipe, Reporter& reporter)
      : loaded(recipe, reporter),
        models(served_names(loaded, recipe, reporter)),
        engine(*loaded.backend, loaded.model, codec_of(loaded).tokenizer(), engine_options(loaded, recipe)),
        service(engine, {.models = models,
                         .has_seed = recipe.seed.has_value(),
                         .completion_tokens = recipe.max_tokens.value_or(kCompletionTokens),
                         .most_choices = std::min(kMostChoices, recipe.max_batch + recipe.max_queue),
                         .vocabulary = loaded.model.config().vocabulary}),
        max_batch(recipe.max_batch) {}

  LoadedModel loaded;
  std::vector<openai::ServedName> models;
  Engine engine;
  openai::Service service;
  int64_t max_batch;
};

ServedModel::ServedModel(const Recipe& recipe, Reporter& reporter)
    : state_(std::make_unique<State>(recipe, reporter)) {
  const int64_t context = state_->engine.context();
  if (context < recipe.context.value_or(state_->loaded.model.config().context)) {
    reporter.warn(
        fmt::format("the cache limits a prompt and its answer to {} tokens; see --cache-tokens", context));
  }
}

ServedModel::~ServedModel() = default;

openai::Service& ServedModel::service() { return state_->service; }

std::vector<std::string> ServedModel::names() const {
  std::vector<std::string> names;
  names.reserve(state_->models.size());
  for (const openai::ServedName& model : state_->models) names.push_back(model.name);
  return names;
}

int64_t ServedModel::max_batch() const { return state_->max_batch; }

}  // namespace shoal
