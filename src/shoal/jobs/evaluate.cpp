#include "shoal/jobs/evaluate.h"

#include "shoal/data/dataset.h"
#include "shoal/fit/fitter.h"
#include "shoal/jobs/deploy.h"
#include "shoal/loading/data_options.h"
#include "shoal/models/peft_layout.h"
#include "shoal/runtime/leader.h"
#include "shoal/train/divergence.h"

namespace shoal {

Evaluation evaluate(const Recipe& recipe, Reporter& reporter, const std::shared_ptr<Deployment>& deployment) {
  const ModelSource source = open_recipe_model(recipe, files_to_run(recipe), reporter);
  const ModelDescription description = describe_model(recipe, source, chat_options(recipe));
  Model model(description.config);
  const std::shared_ptr<Deployment> ranks = deploy(recipe, "eval", reporter, deployment);
  JobSetup setup = setup_of(JobKind::evaluate, recipe, source, description, ranks->supply());
  setup.reporter = &reporter;
  NamedTensors weights = checked_weights(model, source);
  if (source.adapter) {
    const Adapter adapter = canonical_adapter(model, *source.adapter);
    setup.adapters.push_back(outline_of(adapter));
    weights.merge(adapter_tensors(adapter, 0));
  }
  const Dataset data = Dataset::for_evaluation(data_options_for(recipe, model.config(), reporter),
                                               data_context_for(recipe, description, reporter));
  const DataCounts counts = data.scan().value_or(DataScan{}).counts;
  plan::JobShape job = shape_of(setup, source, description, {.longest = counts.longest, .target_share = 0.5});
  job.scored_tokens = std::min(counts.tokens, recipe.micro_batch ? *recipe.micro_batch * counts.longest
                                                                 : std::max(counts.longest, kFastPassTokens));

  const Evaluation result = with_recovery(*ranks, [&] {
    fit_job(setup, job, *ranks, reporter);
    RankGroup group(setup, {std::make_shared<NamedPieces>(whole_pieces(weights))}, *ranks);
    Evaluator evaluator = evaluator_on(group, recipe.micro_batch);
    ExampleStream examples = data.examples();
    for (int64_t done = 0; std::optional<Example> example = examples.next(); ++done) {
      reporter.progress({"eval", done, counts.examples});
      evaluator.add(std::move(*example));
    }
    const EvalScores scores = evaluator.finish();
    const int64_t done = examples.counts().examples;
    reporter.progress({"eval", done, done});
    return Evaluation{scores, examples.counts()};
  });
  if (result.scores.targets > 0)
    check_evaluated_loss(recipe.model, result.scores.loss(), model.config().vocabulary);
  return result;
}

}  // namespace shoal
