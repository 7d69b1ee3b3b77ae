#include "shoal/jobs/serving_job.h"

#include "shoal/elastic/jobs.h"
#include "shoal/fit/serving_fit.h"
#include "shoal/loading/data_options.h"
#include "shoal/loading/hub_tensors.h"
#include "shoal/models/peft_layout.h"
#include "shoal/models/tables.h"
#include "shoal/models/weights.h"
#include "shoal/runtime/serving_ranks.h"

namespace shoal {
namespace {

ModelSource open_to_serve(const Recipe& recipe, const RankSource& ranks, Reporter& reporter) {
  if (recipe.mesh == "auto")
    fail_input("--mesh auto is for training; name the axes to serve on, as in model=2");
  if (is_worth_checking_before_download(recipe, ranks)) {
    Reporter silent;
    const PlannedModel planned(recipe, false, silent);
    fitted_cache_tokens(recipe, planned.source, planned.description, ranks, silent);
  }
  return open_recipe_model(recipe, files_to_run(recipe), reporter);
}

}  // namespace

ServingJob::ServingJob(const Recipe& recipe, Reporter& reporter, RankSource ranks)
    : ranks_(std::move(ranks)),
      source_(open_to_serve(recipe, ranks_, reporter)),
      description_(describe_model(recipe, source_, chat_options(recipe))),
      model_(description_.config),
      weights_(checked_weights(model_, source_)),
      setup_{.kind = JobKind::serve,
             .recipe = recipe,
             .config_json = description_.config_json,
             .base = {.precision = precision_of(recipe), .quantized = quantization_of(recipe, source_)},
             .layout = layout_of(recipe, model_, ranks_),
             .reporter = &reporter} {
  checked_cache_of(setup_, model_);
  setup_.recipe.cache_tokens = fitted_cache_tokens(recipe, source_, description_, ranks_, reporter);
  if (recipe.cluster && !ranks_.cluster)
    ranks_.cluster = std::make_shared<cluster::Cluster>(recipe, "run", reporter);
  if (source_.adapter) add_adapter(*source_.adapter);
}

const TextCodec& ServingJob::codec() const {
  if (!description_.codec) {
    fail_input("{} has no tokenizer.json or vocab.json; name a tokenizer with --tokenizer",
               source_.text_folder.string());
  }
  return *description_.codec;
}

void ServingJob::add_adapter(const Adapter& stored) {
  if (!source_.adapter || !setup_.adapters.empty()) {
    const NamedTensors base =
        canonical_weights(model_, source_.weights, source_.weights_origin, cluster::have_equal_bytes);
    if (source_.adapter) check_shares_base(model_, base, *source_.adapter, cluster::fetched);
    check_shares_base(model_, base, stored, cluster::fetched);
  }
  const Adapter adapter = canonical_adapter(model_, stored);
  weights_.merge(adapter_tensors(adapter, setup_.adapters.size()));
  setup_.adapters.push_back(outline_of(adapter));
}

Scheduler ServingJob::start(int64_t step_tokens) const {
  const JobWeights weights{std::make_shared<NamedPieces>(whole_pieces(weights_))};
  const Recipe& recipe = setup_.recipe;
  ServingRanks ranks =
      ranks_.cluster ? cluster::serve_on(ranks_.cluster, serving_shape_of(recipe, source_, description_, {}),
                                         setup_, weights)
                     : start_serving_ranks(setup_, config(), weights, ranks_);
  ranks.options.step_tokens = step_tokens;
  return {std::move(ranks.runners), config(), std::ssize(setup_.adapters),
          description_.codec ? std::optional(codec().tokenizer()) : std::nullopt, ranks.options};
}

}  // namespace shoal
