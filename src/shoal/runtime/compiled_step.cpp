#include "shoal/runtime/compiled_step.h"

#include <numeric>

#include "shoal/base/memory.h"
#include "shoal/base/wording.h"

namespace shoal {

std::vector<StepProgram> step_programs(const JobSetup& setup, int64_t length, bool compiles,
                                       Reporter* reporter) {
  const Recipe& recipe = setup.recipe;
  const std::unique_ptr<Model> model = declare_model(setup);
  XlaOptions options = xla_options(recipe, model->config(), true, reporter);
  options.is_rehearsal = true;
  const std::unique_ptr<XlaBackend> backend = make_xla_backend(options);
  ModelShard shard(*backend, *model);
  const auto without_bytes = [](const std::string& /*name*/, const Region& region) {
    return HostTensor{DType::f32, shape_of(region)};
  };
  shard.load(without_bytes, setup.base, setup.adapter_placement());
  place_parameters(*backend, *model, recipe);
  Trainer trainer(shard, trainer_settings(recipe));
  backend->submit();

  Example example{std::vector<int32_t>(length), std::vector<int32_t>(length), std::vector<int32_t>(length)};
  std::iota(example.positions.begin(), example.positions.end(), 0);
  // Two passes show all the programs, and the second step all the state.
  const int64_t pass =
      recipe.micro_batch.value_or(1) * backend->compilation().value_or(Backend::Compilation{}).shards;
  const std::vector examples(std::min(recipe.batch_size, 2 * pass), example);
  for (const int64_t step : {1, 2}) {
    backend->take_modules();
    trainer.step(step, examples, 0);
  }

  std::vector<StepProgram> programs;
  for (auto& [module, idle_bytes] : backend->take_modules()) {
    StepProgram& program = programs.emplace_back("pass", std::move(module), idle_bytes);
    if (compiles) program.memory = backend->compile(program.module);
  }
  if (programs.size() > 2) programs[1].name = "short-pass";
  programs.back().name = programs.size() == 1 ? "step" : "update";
  return programs;
}

int64_t peak_bytes_of(const std::vector<StepProgram>& programs) {
  return std::ranges::max(programs, {}, &StepProgram::peak_bytes).peak_bytes();
}

std::optional<uint64_t> device_budget(const Recipe& recipe) {
  return recipe.memory.empty() ? xla_platform(recipe.device).free_bytes
                               : parse_size(recipe.memory, "--memory");
}

int64_t fit_on_devices(JobSetup& setup, int64_t typical_length, int64_t longest, Reporter& reporter) {
  Recipe& recipe = setup.recipe;
  const bool may_halve = !recipe.micro_batch;
  bool may_recompute = recipe.recompute.empty();
  if (may_recompute) recipe.recompute = {"off"};
  if (recipe.offload.empty()) recipe.offload = {"off"};
  if (may_halve) {
    const Backend::Compilation devices =
        compilation_of(xla_options(recipe, declare_model(setup)->config(), true, nullptr));
    const int64_t examples = piece_of(recipe.batch_size, devices.shards, 0).count;
    recipe.micro_batch =
        piece_of(examples, piece_of(examples * typical_length, devices.pass_tokens, 0).count, 0).count;
  }
  const std::optional<uint64_t> budget = device_budget(recipe);
  while (budget) {
    reporter.info(fmt::format("Compiling a step with --micro-batch {} --recompute {}", *recipe.micro_batch,
                              comma_list(recipe.recompute)));
    int64_t needed = INT64_MAX;
    const bool can_halve = may_halve && *recipe.micro_batch > 1;
    try {
      needed = peak_bytes_of(step_programs(setup, longest, true, nullptr));
    } catch (const DeviceOutOfMemory&) {
      if (!can_halve && !may_recompute) throw;
    }
    if (needed <= *budget || (!can_halve && !may_recompute)) return needed;
    if (can_halve) {
      recipe.micro_batch = (*recipe.micro_batch + 1) / 2;
    } else {
      recipe.recompute = {"full"};
      may_recompute = false;
    }
  }
  return 0;
}

const Recipe& settle_on_devices(JobSetup& setup, const DataScan& scan, Reporter& reporter) {
  const Recipe& recipe = setup.recipe;
  const int64_t longest = scan.counted ? scan.counts.longest : recipe.seq_len.value_or(1);
  const int64_t typical = scan.counted ? scan.counts.tokens / scan.counts.examples : longest;
  const int64_t needed = fit_on_devices(setup, typical, longest, reporter);
  if (const uint64_t budget = device_budget(recipe).value_or(0); needed > budget && !recipe.force) {
    fail_input(
        "a step needs {} on each device, and there is room for {}.\n"
        "More devices along fsdp, --lora and a shorter --seq-len all need less; --force starts anyway.",
        human_bytes(needed), human_bytes(budget));
  }
  setup.reporter = &reporter;
  return recipe;
}

}  // namespace shoal
