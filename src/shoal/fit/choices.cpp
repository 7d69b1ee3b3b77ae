#include "shoal/fit/choices.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "shoal/fit/machines.h"
#include "shoal/fit/training_fit.h"
#include "shoal/runtime/devices.h"
#include "shoal/runtime/job_setup.h"

namespace shoal {
namespace {

// The value of a setting, which is first given `fallback` if it has none.
template <class T>
T settle(std::optional<T>& setting, std::type_identity_t<T> fallback) {
  setting = setting.value_or(fallback);
  return *setting;
}

double default_rate(const Recipe& recipe) {
  if (recipe.from_scratch) return 6e-4;
  return recipe.lora > 0 ? 2e-4 : 2e-5;
}

Schedule settle_schedule(Recipe& recipe, int64_t steps, std::optional<int64_t> steps_before,
                         Reporter& reporter) {
  using enum Schedule::Decay;
  Schedule schedule{.peak = settle(recipe.lr, default_rate(recipe)), .floor_ratio = recipe.min_lr_ratio};
  if (recipe.schedule != "constant") schedule.decay = recipe.schedule == "linear" ? linear : cosine;
  schedule.decay_steps = settle(recipe.decay_steps, steps);
  schedule.warmup = settle(recipe.warmup, Schedule::usual_warmup(schedule.decay, schedule.decay_steps));
  schedule.last_step = steps;
  std::set<int64_t> restarts;
  for (const double step : recipe.lr_restarts) {
    if (step != std::floor(step)) fail_input("--lr-restarts takes whole steps, and {} is not one", step);
    if (std::llround(step) < steps) restarts.insert(std::llround(step));
  }
  // Steps that are added would otherwise run at the rate that the decay ended with.
  if (steps_before && steps > *steps_before && schedule.decay != constant && schedule.floor_ratio == 0) {
    if (const int64_t end = std::max(*steps_before, schedule.decay_steps); end < steps) restarts.insert(end);
  }
  schedule.restarts.assign(restarts.begin(), restarts.end());
  recipe.lr_restarts.assign(restarts.begin(), restarts.end());
  if (schedule.peak > 0 && schedule.rate(steps) == 0) {
    reporter.warn(
        fmt::format("the rate has decayed to 0 after step {}, so later steps change nothing; add "
                    "--decay-steps {} to stretch the decay",
                    schedule.decay_steps, steps));
  }
  return schedule;
}

// Returns whether there is room for a copy of the state.
bool fit_here(Recipe& recipe, plan::TrainingShape& job, bool has_saved_micro_batch, const RankSource& ranks,
              Reporter& reporter) {
  if (recipe.mesh == "auto") {
    Recipe open = recipe;
    if (has_saved_micro_batch) open.micro_batch.reset();
    job.layout = choose_mesh_here(open, job, ranks, reporter).layout;
    recipe.mesh = job.layout.mesh.to_string();
    reporter.info("Chose --mesh " + recipe.mesh);
  }
  job.threads = threads_of_rank(recipe, job.layout.mesh, ranks);
  const plan::Budget budget = budget_of(recipe, ranks);
  if (has_saved_micro_batch && !plan::fit_as_it_is(job, budget).fits()) recipe.micro_batch.reset();
  const plan::Fit fit = fit_or_refuse(recipe, job, budget, reporter);
  return recipe.memory.empty() || plan::with_checkpoint_copy(job, budget, fit);
}

void settle_memory(Recipe& recipe, TrainingPlan& chosen, const TrainingSubject& subject,
                   const RankSource& ranks, Reporter& reporter) {
  plan::TrainingShape job{.model = paper_model_of(recipe, subject.source, subject.description),
                          .adapter = subject.start.outline,
                          .lean = subject.start.lean,
                          .settings = trainer_settings(recipe),
                          .layout = layout_of(recipe, subject.model, ranks),
                          .batch_size = recipe.batch_size,
                          .examples = example_sizes_of(recipe, subject.data, subject.scan, chosen.steps)};
  plan_activations(subject.model, job.settings.keeping);  // refuses bad rules before any rank starts
  chosen.layout = job.layout;
  if (uses_xla(recipe)) return;  // settle_on_devices asks the compiler
  if (is_limited_here(recipe, ranks)) {
    chosen.may_copy_state = fit_here(recipe, job, subject.has_saved_micro_batch, ranks, reporter);
  } else if (ranks.arrange) {
    ranks.arrange(recipe, job);
    chosen.may_copy_state = recipe.memory.empty();
  } else if (!recipe.micro_batch) {
    job.settings.micro_batch = plan::fastest_micro_batch(job);
  }
  recipe.micro_batch = job.settings.micro_batch;
  recipe.recompute = job.settings.keeping.recompute;
  recipe.offload = job.settings.keeping.offload;
  const bool offloads = std::ranges::count(recipe.offload, "off") < std::ssize(recipe.offload);
  if (offloads && !recipe.offload_dir.empty() && !path_exists(recipe.offload_dir / "."))
    fail_input("--offload-dir {} is not a folder; make it first", recipe.offload_dir.string());
  chosen.layout = job.layout;
}

}  // namespace

int64_t eval_interval(const Recipe& recipe, int64_t steps) {
  return recipe.eval_every.value_or(std::clamp<int64_t>(steps / 5, 50, 1000));
}

void refuse_hopeless_download(Recipe recipe, const RankSource& ranks) {
  if (recipe.mesh == "auto" || !is_worth_checking_before_download(recipe, ranks)) return;
  Reporter silent;
  const PlannedModel planned(recipe, false, silent);
  plan::TrainingShape job = training_shape_of(recipe, planned, ranks, silent);
  const plan::Budget budget = budget_of(recipe, ranks);
  if (!plan::might_fit(job, budget)) fit_or_refuse(recipe, job, budget, silent);
}

TrainingPlan plan_training(Recipe recipe, const TrainingSubject& subject, const RankSource& ranks,
                           Reporter& reporter) {
  const StartingWeights& start = subject.start;
  const DataScan& scan = subject.scan;
  const ModelConfig& config = subject.model.config();
  TrainingPlan plan;
  plan.is_data_counted = scan.counted;
  plan.steps = settle(recipe.steps, recipe.epochs.value_or(1) * scan.steps_per_epoch(recipe.batch_size));
  plan.eval_every = settle(recipe.eval_every, eval_interval(recipe, plan.steps));
  plan.schedule = settle_schedule(recipe, plan.steps, subject.steps_before, reporter);
  if (start.lora) {
    settle(recipe.lora_alpha, start.adapter ? start.lora->alpha : static_cast<double>(2 * recipe.lora));
    if (start.quantized) recipe.quantize = name_of(*start.quantized);
    if (recipe.lora_targets.empty()) recipe.lora_targets = start.lora->targets;
  }
  const bool has_experts = config.layers_with_experts() > 0;
  settle(recipe.seed, 0);
  if (has_experts) settle(recipe.balance_coef, config.balance_coefficient);
  recipe.precision = name_of(precision_of(recipe));
  recipe.threads = threads_of(recipe);
  settle_memory(recipe, plan, subject, ranks, reporter);
  plan.recipe = std::move(recipe);
  return plan;
}

}  // namespace shoal
