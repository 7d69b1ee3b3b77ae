#include "shoal/jobs/serving_job.h"

#include "shoal/fit/fitter.h"
#include "shoal/jobs/deploy.h"
#include "shoal/loading/data_options.h"
#include "shoal/loading/hub_tensors.h"
#include "shoal/models/peft_layout.h"
#include "shoal/models/tables.h"
#include "shoal/models/weights.h"

namespace shoal {
namespace {

ModelSource open_to_serve(const Recipe& recipe, const RankSupply& ranks, Reporter& reporter) {
  refuse_hopeless_download(JobKind::serve, recipe, ranks);
  return open_recipe_model(recipe, files_to_run(recipe), reporter);
}

}  // namespace

ServingJob::ServingJob(const Recipe& recipe, Reporter& reporter,
                       const std::shared_ptr<Deployment>& deployment)
    : deployment_(deploy(recipe, "run", reporter, deployment)),
      source_(open_to_serve(recipe, deployment_->supply(), reporter)),
      description_(describe_model(recipe, source_, chat_options(recipe))),
      model_(description_.config),
      weights_(checked_weights(model_, source_)),
      setup_(setup_of(JobKind::serve, recipe, source_, description_, deployment_->supply())) {
  setup_.reporter = &reporter;
  if (source_.adapter) add_adapter(*source_.adapter);
  if (!recipe.draft.empty()) draft_.emplace(setup_, description_, HubFiles::weights, reporter);
}

const TextCodec& ServingJob::codec() const {
  if (!description_.codec) {
    fail_input("{} has no tokenizer.json or vocab.json; name a tokenizer with --tokenizer",
               source_.text_folder.string());
  }
  return *description_.codec;
}

Adapter ServingJob::fitted_adapter(const Adapter& stored) const {
  if (!source_.adapter || !setup_.adapters.empty()) {
    const NamedTensors base =
        canonical_weights(model_, source_.weights, source_.weights_origin, cluster::have_equal_bytes);
    if (source_.adapter) check_shares_base(model_, base, *source_.adapter, cluster::fetched);
    check_shares_base(model_, base, stored, cluster::fetched);
  }
  return canonical_adapter(model_, stored);
}

void ServingJob::add_adapter(const Adapter& stored) {
  const Adapter adapter = fitted_adapter(stored);
  weights_.merge(adapter_tensors(adapter, setup_.adapters.size()));
  setup_.adapters.push_back(outline_of(adapter));
}

Scheduler ServingJob::start(int64_t step_tokens) const {
  const std::shared_ptr<ServingRanks> ranks = start_ranks(false);
  SchedulerOptions options = ranks->options();
  options.step_tokens = step_tokens;
  return scheduler_on(ranks, options, adapters());
}

std::shared_ptr<ServingRanks> ServingJob::start_ranks(bool has_clients) const {
  plan::JobShape job = shape_of(setup_, source_, description_);
  if (draft_) job.draft_bytes = draft_->bytes();
  if (has_clients) add_clients(setup_.recipe, job);
  return std::make_shared<ServingRanks>(deployment_, setup_, std::move(job), weights_);
}

Scheduler ServingJob::scheduler_on(const std::shared_ptr<ServingRanks>& ranks,
                                   const SchedulerOptions& options, int64_t most_adapters) const {
  RunnerSource runners{[ranks](const RankLost* lost) { return ranks->runner(lost); },
                       [ranks] { return ranks->are_outdated(); }};
  return {std::move(runners),
          config(),
          most_adapters,
          description_.codec ? std::optional(codec().tokenizer()) : std::nullopt,
          options,
          draft_ ? std::optional(draft_->start()) : std::nullopt};
}

}  // namespace shoal
