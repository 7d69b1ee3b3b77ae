#include "shoal/jobs/training/run_plan.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "shoal/loading/model_description.h"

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
  // Steps that are added would otherwise run at the learning rate that the decay ended with.
  if (steps_before && steps > *steps_before && schedule.decay != constant && schedule.floor_ratio == 0) {
    if (const int64_t end = std::max(*steps_before, schedule.decay_steps); end < steps) restarts.insert(end);
  }
  schedule.restarts.assign(restarts.begin(), restarts.end());
  recipe.lr_restarts.assign(restarts.begin(), restarts.end());
  if (schedule.peak > 0 && schedule.rate(steps) == 0) {
    reporter.warn(
        fmt::format("the learning rate has decayed to 0 after step {}, so later steps change nothing; add "
                    "--decay-steps {} to stretch the decay",
                    schedule.decay_steps, steps));
  }
  return schedule;
}

}  // namespace

int64_t eval_interval(const Recipe& recipe, int64_t steps) {
  return recipe.eval_every.value_or(std::clamp<int64_t>(steps / 5, 50, 1000));
}

TrainingPlan plan_training(Recipe recipe, const ModelConfig& config, const StartingWeights& start,
                           const DataScan& scan, std::optional<int64_t> steps_before, Reporter& reporter) {
  TrainingPlan plan;
  plan.is_data_counted = scan.counted;
  plan.steps = settle(recipe.steps, recipe.epochs.value_or(1) * scan.steps_per_epoch(recipe.batch_size));
  plan.eval_every = settle(recipe.eval_every, eval_interval(recipe, plan.steps));
  plan.schedule = settle_schedule(recipe, plan.steps, steps_before, reporter);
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
  plan.recipe = std::move(recipe);
  return plan;
}

}  // namespace shoal
