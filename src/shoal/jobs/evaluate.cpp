#include "shoal/jobs/evaluate.h"

#include "shoal/data/dataset.h"
#include "shoal/fit/fitter.h"
#include "shoal/jobs/deploy.h"
#include "shoal/jobs/judging/assessment.h"
#include "shoal/loading/data_options.h"
#include "shoal/loading/recipe_data.h"
#include "shoal/models/peft_layout.h"
#include "shoal/recipe/setting_needs.h"
#include "shoal/train/divergence.h"

namespace shoal {

namespace {

Evaluation evaluation_of(Assessment assessment, const std::string& objective) {
  ValidationRecord& record = assessment.record;
  if (record.valid_score) record.figures["score"] = *record.valid_score;
  if (objective == "dpo") record.figures["dpo_loss"] = record.valid_loss;
  if (objective == "distill") record.figures["kl"] = record.valid_loss;
  return {assessment.targets, assessment.counts, std::move(record.figures), std::move(record.answers)};
}

}  // namespace

Evaluation evaluate(const Recipe& asked, Reporter& reporter, const std::shared_ptr<Deployment>& deployment) {
  Recipe recipe = asked;
  fetch_hub_data(recipe, reporter, true);
  settle_objective(recipe, true);
  if (asked.known_objective().empty()) refuse_conflicts(recipe, {"eval", true});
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
  const std::optional<FrozenModel> frozen = open_named_frozen(
      setup.recipe, description, quantization_of(recipe, source), files_to_run(recipe), reporter);
  const Dataset data = Dataset::for_evaluation(data_options_for(recipe, model.config(), reporter),
                                               data_context_for(recipe, description, reporter));
  const DataCounts counts = data.scan().value_or(DataScan{}).counts;
  // A stream cannot be counted, so its rows are taken to fill a window.
  const int64_t longest = data.is_stream() ? data.options().window() : std::max<int64_t>(counts.longest, 1);
  const int64_t typical = counts.examples > 0 ? counts.tokens / counts.examples : longest;
  plan::JobShape job = shape_of(setup, source, description, {longest, typical, 0.5});
  if (!data.is_stream()) job.all_tokens = counts.tokens;
  job.scored_tokens = std::min(
      counts.tokens, recipe.micro_batch ? *recipe.micro_batch * counts.longest
                                        : most_scored_rows(counts.longest, job.settings.shares_prefixes));

  const HeldOut held_out = held_out_for(recipe, data, model.config());
  if (recipe.generations) add_answering(longest, setup, job);
  if (held_out.questions && !recipe.generations) add_answering(held_out.longest_prompt, setup, job);
  if (frozen) add_frozen(*frozen, setup, job);
  const JobWeights own{std::make_shared<NamedPieces>(whole_pieces(weights))};

  const std::atomic<bool> never = false;
  const score::Rewards rewards = rewards_of(recipe, never);
  const auto progress = [&](int64_t done) {
    reporter.progress(
        {"eval", counts.examples > 0 ? std::min(done, counts.examples - 1) : done, counts.examples});
  };
  Evaluation result = with_recovery(*ranks, [&] {
    fit_job(setup, job, *ranks, reporter);
    Judges judges(std::make_shared<RankGroup>(setup, frozen ? own.with_frozen(frozen->weights) : own, *ranks),
                  description.codec, rewards, never);
    return evaluation_of(assess(held_out, judges, never, {setup.recipe.micro_batch, true, progress}).value(),
                         recipe.objective);
  });
  reporter.progress({"eval", result.counts.examples, result.counts.examples});
  if (result.scores.targets > 0)
    check_evaluated_loss(recipe.model, result.scores.loss(), model.config().vocabulary);
  return result;
}

}  // namespace shoal
