#include "shoal/api/jobs.h"

#include "shoal/base/json.h"
#include "shoal/export/export.h"
#include "shoal/jobs/evaluate.h"
#include "shoal/jobs/plan.h"
#include "shoal/recipe/setting_needs.h"

namespace shoal {

Scores evaluate_model(const Recipe& recipe, Reporter* reporter) {
  Reporter silent;
  const Recipe checked = recipe_for_job(checked_recipe(recipe), {"eval"}, reporter);
  const auto [scores, counts, figures, answers] = evaluate(checked, reporter != nullptr ? *reporter : silent);
  return {scores.loss(),
          scores.perplexity(),
          scores.bits_per_byte(),
          scores.token_accuracy(),
          scores.targets,
          counts.examples,
          figures};
}

uint64_t export_model(const Recipe& recipe, const Path& out, Reporter* reporter) {
  Reporter silent;
  const std::atomic<bool> never = false;
  const Recipe checked = recipe_for_job(checked_recipe(recipe), {"export"}, reporter);
  Export job(checked, out, reporter != nullptr ? *reporter : silent);
  return job.write(real_file_system(), never).value_or(0);
}

std::string plan_job(PlannedJob job, const Recipe& recipe, const Path& topology, Reporter* reporter) {
  Reporter silent;
  const auto plan = job == PlannedJob::train ? plan_train : plan_serve;
  const Recipe checked = recipe_for_job(checked_recipe(recipe),
                                        {job == PlannedJob::train ? "plan train" : "plan serve"}, reporter);
  return dump_json(plan(checked, {.topology = topology}, reporter != nullptr ? *reporter : silent));
}

}  // namespace shoal
