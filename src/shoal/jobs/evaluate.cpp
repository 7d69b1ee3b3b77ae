#include "shoal/jobs/evaluate.h"

#include "shoal/data/dataset.h"
#include "shoal/elastic/jobs.h"
#include "shoal/fit/facts.h"
#include "shoal/fit/serving_fit.h"
#include "shoal/loading/data_options.h"
#include "shoal/loading/model_description.h"
#include "shoal/models/peft_layout.h"
#include "shoal/plan/scoring.h"
#include "shoal/runtime/leader.h"
#include "shoal/train/divergence.h"

namespace shoal {
namespace {

void refuse_unless_scoring_fits(const JobSetup& setup, const plan::ModelSpec& model, const DataCounts& counts,
                                const RankSource& ranks, Reporter& reporter) {
  const Recipe& recipe = setup.recipe;
  plan::TrainingShape job{.model = model,
                          .adapter = setup.adapters.empty() ? AdapterOutline() : setup.adapters.front(),
                          .settings = {setup.base.precision},
                          .layout = setup.layout,
                          .examples = {.target_share = 0.5},
                          .threads = threads_of_rank(recipe, setup.layout.mesh, ranks)};
  const int64_t most =
      recipe.micro_batch ? *recipe.micro_batch * counts.longest : std::max(counts.longest, kFastPassTokens);
  const int64_t tokens = std::min(most, counts.tokens);
  const plan::Budget budget = budget_of(recipe, ranks);
  const plan::Fit fit = plan::scoring_fit(job, tokens, budget);
  const auto remedies = [&] {
    std::vector<Remedy> found;
    const plan::Fit shorter = plan::scoring_fit(job, counts.longest, budget);
    if (shorter.fits()) found.push_back({"--micro-batch 1", shorter.needed});
    for (int64_t length = counts.longest / 2; !shorter.fits() && length >= kShortestSuggested; length /= 2) {
      const plan::Fit truncated = plan::scoring_fit(job, length, budget);
      if (!truncated.fits()) continue;
      found.push_back({fmt::format("--seq-len {} --micro-batch 1", length), truncated.needed});
      break;
    }
    for (const DType weights : {DType::int8, DType::int4}) {
      job.model.quantized = weights;
      const plan::Fit rounded = plan::scoring_fit(job, tokens, budget);
      if (rounded.fits()) found.push_back({fmt::format("--quantize {}", name_of(weights)), rounded.needed});
    }
    return found;
  };
  if (!fit.fits()) refuse_for_memory(recipe, fit, remedies, reporter);
}

}  // namespace

Evaluation evaluate(const Recipe& recipe, Reporter& reporter, const RankSource& ranks) {
  const ModelSource source = open_recipe_model(recipe, files_to_run(recipe), reporter);
  const ModelDescription description = describe_model(recipe, source, chat_options(recipe));
  Model model(description.config);
  JobSetup setup{.kind = JobKind::evaluate,
                 .recipe = recipe,
                 .config_json = description.config_json,
                 .base = {.precision = precision_of(recipe), .quantized = quantization_of(recipe, source)},
                 .layout = layout_of(recipe, model, ranks),
                 .reporter = &reporter};
  NamedTensors weights = checked_weights(model, source);
  if (source.adapter) {
    const Adapter adapter = canonical_adapter(model, *source.adapter);
    setup.adapters.push_back(outline_of(adapter));
    weights.merge(adapter_tensors(adapter, 0));
  }
  const Dataset data = Dataset::for_evaluation(data_options_for(recipe, model.config(), reporter),
                                               data_context_for(recipe, description, reporter));
  const DataCounts counts = data.scan().value_or(DataScan{}).counts;
  const int64_t total = counts.examples;
  if (is_limited_here(recipe, ranks))
    refuse_unless_scoring_fits(setup, paper_model_of(recipe, source, description), counts, ranks, reporter);

  Evaluation result;
  const auto attempt = [&](const RankSource& from) {
    RankGroup group(setup, {std::make_shared<NamedPieces>(whole_pieces(weights))}, from);
    Evaluator evaluator = evaluator_on(group, group.setup().recipe.micro_batch);
    ExampleStream examples = data.examples();
    for (int64_t done = 0; std::optional<Example> example = examples.next(); ++done) {
      reporter.progress({"eval", done, total});
      evaluator.add(std::move(*example));
    }
    const EvalScores scores = evaluator.finish();
    const int64_t done = examples.counts().examples;
    reporter.progress({"eval", done, done});
    result = {scores, examples.counts()};
  };
  if (recipe.cluster) {
    cluster::evaluate_on(recipe, serving_shape_of(recipe, source, description, {}), counts.longest, reporter,
                         attempt);
  } else {
    attempt(ranks);
  }
  if (result.scores.targets > 0)
    check_evaluated_loss(recipe.model, result.scores.loss(), model.config().vocabulary);
  return result;
}

}  // namespace shoal
