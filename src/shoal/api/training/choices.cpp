#include "shoal/api/training/choices.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "shoal/api/devices.h"
#include "shoal/api/loaded_model.h"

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

Schedule settle_schedule(Recipe& recipe, int64_t steps, Reporter& reporter) {
  using enum Schedule::Decay;
  Schedule schedule{.peak = settle(recipe.lr, default_rate(recipe)), .floor_ratio = recipe.min_lr_ratio};
  if (recipe.schedule != "constant") schedule.decay = recipe.schedule == "linear" ? linear : cosine;
  schedule.decay_steps = settle(recipe.decay_steps, steps);
  const int64_t usual_warmup = std::llround(0.03 * static_cast<double>(schedule.decay_steps));
  schedule.warmup = settle(recipe.warmup, schedule.decay == constant ? 0 : usual_warmup);
  if (schedule.peak > 0 && schedule.rate(steps) == 0) {
    reporter.warn(
        fmt::format("the rate has decayed to 0 after step {}, so later steps change nothing; add "
                    "--decay-steps {} to stretch the decay",
                    schedule.decay_steps, steps));
  }
  return schedule;
}

// Passes of about kFastPassTokens, and enough of them to keep a pipeline busy.
int64_t choose_micro_batch(const Recipe& recipe, const Mesh& mesh, const DataScan& scan) {
  const int64_t typical =
      scan.counted ? scan.counts.tokens / scan.counts.examples : recipe.seq_len.value_or(1);
  const int64_t examples = piece_of(recipe.batch_size, mesh.size_along(batch_axes()), 0).count;
  const int64_t passes =
      std::max((examples * typical / mesh.size_along({"seq"}) + kFastPassTokens - 1) / kFastPassTokens,
               8 * mesh.size_along({"pipeline"}) - 7);
  return (examples + passes - 1) / passes;
}

}  // namespace

TrainingPlan plan_training(Recipe recipe, Model& model, const StartingWeights& start, const DataScan& scan,
                           const RankSource& ranks, Reporter& reporter) {
  const ModelConfig& config = model.config();
  TrainingPlan plan;
  plan.is_data_counted = scan.counted;
  plan.steps = settle(recipe.steps, recipe.epochs.value_or(1) * scan.steps_per_epoch(recipe.batch_size));
  plan.eval_every = settle(recipe.eval_every, std::clamp<int64_t>(plan.steps / 5, 50, 1000));
  plan.schedule = settle_schedule(recipe, plan.steps, reporter);
  if (start.lora) {
    settle(recipe.lora_alpha, start.adapter ? start.lora->alpha : static_cast<double>(2 * recipe.lora));
    if (start.quantized) recipe.quantize = name_of(*start.quantized);
    if (recipe.lora_targets.empty()) recipe.lora_targets = start.lora->targets;
  }
  const bool has_experts = config.layers_with_experts() > 0;
  if (!has_experts &&
      (recipe.balance_coef.value_or(0) != 0 || recipe.z_loss != 0 || recipe.capacity_factor != 0)) {
    fail_input("--balance-coef, --z-loss and --capacity-factor are for experts, and this {} model has none",
               config.family);
  }
  settle(recipe.seed, 0);
  if (has_experts) settle(recipe.balance_coef, config.balance_coefficient);
  recipe.precision = name_of(precision_of(recipe));
  recipe.threads = threads_of(recipe);
  plan.layout = layout_of(recipe, model, ranks);
  plan_keeping(model, {recipe.recompute, recipe.offload});  // refuses bad rules before any rank starts
  if (!uses_xla(recipe)) settle(recipe.micro_batch, choose_micro_batch(recipe, plan.layout.mesh, scan));
  plan.recipe = std::move(recipe);
  return plan;
}

}  // namespace shoal
