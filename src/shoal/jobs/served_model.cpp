#include "shoal/jobs/served_model.h"

#include <algorithm>

#include "shoal/infer/engine.h"
#include "shoal/jobs/serving_job.h"
#include "shoal/loading/base_fingerprint.h"
#include "shoal/loading/data_options.h"

namespace shoal {
namespace {

constexpr int64_t kMostChoices = 1024;
constexpr int64_t kCompletionTokens = 16;  // OpenAI's default

openai::ServedName served_name(std::string name, int32_t adapter, TextCodec codec, const ModelSource& source,
                               const Recipe& recipe) {
  return {std::move(name), adapter, std::move(codec), generation_defaults(recipe, source)};
}

// The adapter keeps the template, system message and stop tokens that it was trained with.
openai::ServedName add_served_adapter(ServingJob& job, const std::string& name, const std::string& path,
                                      int32_t index, const Recipe& recipe, Reporter& reporter) try {
  const std::string base = job.source().base.name.empty() ? recipe.model : job.source().base.pinned();
  const ModelSource source = open_model(path, base, files_to_run(recipe), reporter);
  if (!source.adapter) fail_input("it is a whole model, not a LoRA adapter");
  if (recipe.base.empty()) check_base(source);
  job.add_adapter(*source.adapter);
  const bool has_own_text = recipe.tokenizer.empty() && has_tokenizer(source.text_folder);
  TextCodec codec = has_own_text ? TextCodec::load(source.text_folder, chat_options(recipe)) : job.codec();
  if (codec.tokenizer().size() != job.codec().tokenizer().size())
    fail_input("its tokenizer is not the model's");
  return served_name(name, index, std::move(codec), source, recipe);
} catch (const InputError& error) {
  fail_input("--adapter {}={}: {}", name, path, error.what());
}

std::vector<openai::ServedName> served_names(ServingJob& job, const Recipe& recipe, Reporter& reporter) {
  int32_t last_adapter = job.source().adapter ? 0 : kNoAdapter;
  std::vector<openai::ServedName> names = {served_name(recipe.name.empty() ? recipe.model : recipe.name,
                                                       last_adapter, job.codec(), job.source(), recipe)};
  for (const auto& [name, path] : recipe.adapter) {
    if (name.empty() || std::ranges::count(names, name, &openai::ServedName::name) > 0)
      fail_input("--adapter {}={} needs a name that neither the model nor another adapter has", name, path);
    names.push_back(add_served_adapter(job, name, path, ++last_adapter, recipe, reporter));
  }
  return names;
}

}  // namespace

struct ServedModel::State {
  State(ServingJob& job, const Recipe& recipe, Reporter& reporter)
      : models(served_names(job, recipe, reporter)),
        engine(job.start(), recipe.max_queue),
        service(engine, {.models = models,
                         .has_seed = recipe.seed.has_value(),
                         .completion_tokens = recipe.max_tokens.value_or(kCompletionTokens),
                         .most_choices = std::min(kMostChoices, recipe.max_batch + recipe.max_queue),
                         .vocabulary = job.config().vocabulary}) {
    weight_files.add_all(job.weights());
  }

  std::vector<openai::ServedName> models;
  Engine engine;
  openai::Service service;
  WatchedFiles weight_files;
};

ServedModel::ServedModel(const Recipe& recipe, Reporter& reporter,
                         const std::shared_ptr<Deployment>& deployment) {
  Recipe own = recipe;
  // That names the model as the base of the --adapter ones, whatever they were trained on.
  if (!recipe.adapter.empty() && recipe.base == recipe.model) own.base.clear();
  ServingJob job(own, reporter, deployment);
  state_ = std::make_unique<State>(job, recipe, reporter);
  const int64_t context = state_->engine.context();
  if (context < recipe.context.value_or(job.config().context)) {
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

const WatchedFiles& ServedModel::weight_files() const { return state_->weight_files; }

}  // namespace shoal
