#include "shoal/api/training/choices.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "shoal/api/loaded_model.h"
#include "shoal/backends/shape/shape_backend.h"
#include "shoal/base/memory.h"
#include "shoal/base/wording.h"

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

// Runs the real step on the shape backend.
uint64_t peak_bytes(const ModelConfig& config, const StartingWeights& start, const TrainerSettings& settings,
                    int64_t length) {
  ShapeBackend backend;
  Model model(config);
  StartingWeights unmerged = start;
  if (!start.lora) unmerged.adapter.reset();
  load_for_training(backend, model, unmerged, settings.precision, 0);
  const std::vector<int32_t> zeros(length);
  Trainer(backend, model, settings)
      .step(1, std::vector<Example>(settings.micro_batch, {zeros, zeros, zeros}), 0);
  // The head's chunk of logits, the data pipeline and the program itself.
  return backend.peak_bytes() + config.vocabulary * 2000 + (uint64_t{200} << 20);
}

int64_t choose_micro_batch(const Recipe& recipe, const ModelConfig& config, const StartingWeights& start,
                           const DataScan& scan, TrainerSettings settings, Reporter& reporter) {
  const int64_t longest = scan.counted ? scan.counts.longest : recipe.seq_len.value_or(1);
  const int64_t typical = scan.counted ? scan.counts.tokens / scan.counts.examples : longest;
  int64_t passes = (recipe.batch_size * typical + kFastPassTokens - 1) / kFastPassTokens;
  const uint64_t available = available_memory();
  for (;; passes *= 2) {
    settings.micro_batch = (recipe.batch_size + passes - 1) / passes;
    const uint64_t needed = peak_bytes(config, start, settings, longest);
    if (needed <= available) return settings.micro_batch;
    if (settings.micro_batch > 1) continue;
    reporter.warn(
        fmt::format("this run may need {}, and {} is free; --lora, --precision bf16 and a shorter --seq-len "
                    "all need less",
                    human_bytes(needed), human_bytes(available)));
    return 1;
  }
}

}  // namespace

TrainingPlan plan_training(Recipe recipe, const ModelConfig& config, const StartingWeights& start,
                           const DataScan& scan, Reporter& reporter) {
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
  plan.trainer = {
      .precision = precision_of(recipe),
      .seed = static_cast<uint64_t>(settle(recipe.seed, 0)),
      .dropout = recipe.dropout,
      .balance_coefficient = has_experts ? settle(recipe.balance_coef, config.balance_coefficient) : 0,
      .z_loss_coefficient = recipe.z_loss,
      .capacity_factor = recipe.capacity_factor,
      .optimizer = {recipe.adam_beta1, recipe.adam_beta2, recipe.adam_eps, recipe.weight_decay, recipe.clip,
                    static_cast<uint64_t>(recipe.seed.value_or(0))}};
  recipe.precision = name_of(plan.trainer.precision);
  recipe.threads = threads_of(recipe);
  if (!recipe.micro_batch)
    recipe.micro_batch = choose_micro_batch(recipe, config, start, scan, plan.trainer, reporter);
  plan.trainer.micro_batch = *recipe.micro_batch;
  plan.recipe = std::move(recipe);
  return plan;
}

}  // namespace shoal
