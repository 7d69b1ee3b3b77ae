#include "shoal/jobs/serving_job.h"

#include "shoal/fit/fitter.h"
#include "shoal/infer/split_runner.h"
#include "shoal/jobs/deploy.h"
#include "shoal/loading/data_options.h"
#include "shoal/loading/hub_tensors.h"
#include "shoal/models/peft_layout.h"
#include "shoal/models/tables.h"
#include "shoal/models/weights.h"
#include "shoal/runtime/leader.h"

namespace shoal {
namespace {

ModelSource open_to_serve(const Recipe& recipe, const RankSupply& ranks, Reporter& reporter) {
  refuse_hopeless_download(JobKind::serve, recipe, ranks);
  return open_recipe_model(recipe, files_to_run(recipe), reporter);
}

// The ranks that serve a model, and those that take their place.
class ServingRanks {
 public:
  ServingRanks(std::shared_ptr<Deployment> deployment, JobSetup setup, plan::JobShape job, JobWeights weights)
      : deployment_(std::move(deployment)),
        setup_(std::move(setup)),
        job_(std::move(job)),
        weights_(std::move(weights)),
        first_(start()) {
    // Requests have been promised this context, so all later ranks must have room for it.
    setup_.recipe.context = job_.scheduler.context = longest_context(job_.model.config, options_);
  }

  const SchedulerOptions& options() const { return options_; }
  bool are_outdated() const { return deployment_->has_lost() || deployment_->has_better(); }

  std::unique_ptr<StepRunner> runner(const RankLost* lost) {
    if (first_) return std::move(first_);
    // What made a rank fail, and not merely vanish, would do so again, so its requests are given up first.
    if (lost != nullptr && !deployment_->has_lost() && !std::exchange(has_given_up_, true))
      throw RankLost(*lost);
    has_given_up_ = false;
    return start();
  }

 private:
  std::unique_ptr<StepRunner> start() {
    return with_recovery(*deployment_, [&]() -> std::unique_ptr<StepRunner> {
      JobSetup setup = setup_;
      const Fitted fitted = fit_job(setup, job_, *deployment_, *setup.reporter);
      options_ = scheduler_options(setup);
      auto decoding = runner_on(std::make_shared<RankGroup>(setup, weights_, *deployment_));
      if (!fitted.prefill) return decoding;
      auto prefill = runner_on(std::make_shared<RankGroup>(*fitted.prefill, weights_, *deployment_));
      return make_split_runner(std::move(prefill), std::move(decoding));
    });
  }

  std::shared_ptr<Deployment> deployment_;
  JobSetup setup_;  // with its choices open
  plan::JobShape job_;
  JobWeights weights_;
  SchedulerOptions options_;
  bool has_given_up_ = false;
  std::unique_ptr<StepRunner> first_;
};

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
  plan::JobShape job = shape_of(setup_, source_, description_);
  if (draft_) job.draft_bytes = draft_->bytes();
  const auto ranks = std::make_shared<ServingRanks>(
      deployment_, setup_, std::move(job), JobWeights{std::make_shared<NamedPieces>(whole_pieces(weights_))});
  SchedulerOptions options = ranks->options();
  options.step_tokens = step_tokens;
  RunnerSource runners{[ranks](const RankLost* lost) { return ranks->runner(lost); },
                       [ranks] { return ranks->are_outdated(); }};
  return {std::move(runners),
          config(),
          std::ssize(setup_.adapters),
          description_.codec ? std::optional(codec().tokenizer()) : std::nullopt,
          options,
          draft_ ? std::optional(draft_->start()) : std::nullopt};
}

}  // namespace shoal
