#include "shoal/fit/compiled_step.h"

#include <numeric>

#include "shoal/base/memory.h"
#include "shoal/base/wording.h"
#include "shoal/fit/job_shapes.h"

namespace shoal {
namespace {

// The whole cache is allocated at once, in half of what the frozen weights leave.
plan::Fit fit_cache_on_devices(const JobSetup& setup, const plan::JobShape& job) {
  const ModelConfig& config = job.model.config;
  const Mesh& mesh = setup.devices.mesh;
  const WeightCounts counts = config.weights();
  const int64_t held = (counts.all - counts.experts + counts.experts / mesh.size_along({"expert"})) /
                       mesh.size_along({"fsdp", "model"});
  uint64_t taken = byte_size_of(setup.base.quantized ? DType::int8 : setup.base.precision, {held / 32, 32});
  if (job.model.types &&
      std::ranges::any_of(*job.model.types, [](const auto& entry) { return has_blocks(entry.second); })) {
    // Whole words of scales take up to an eighth more than the file's blocks.
    taken = std::min(taken,
                     static_cast<uint64_t>(static_cast<double>(held) * job.model.stored_bytes_each * 9 / 8));
  }
  // Virtual devices leave most of the machine's memory alone.
  const uint64_t free = device_budget(setup.recipe).value_or(taken + available_memory() / 8 / mesh.size());
  const int64_t ways = config.kv_heads() % mesh.size_along({"model"}) == 0 ? mesh.size_along({"model"}) : 1;
  return {
      .cache_tokens = cache_tokens_within((free - std::min(free, taken)) / 2 * ways, config, job.scheduler),
      .needed = taken,
      .allowed = free};
}

plan::Fit fit_step_on_devices(JobSetup setup, plan::JobShape job, Reporter& reporter) {
  const std::optional<uint64_t> budget = device_budget(setup.recipe);
  plan::OpenChoices open = open_choices_of(setup.recipe);
  if (std::exchange(open.offload, false)) job.settings.keeping.offload = {"off"};
  setup.reporter = nullptr;
  const auto peak_bytes = [&](const TrainerSettings& settings) -> uint64_t {
    if (!budget) return 0;
    reporter.info("Compiling a step with " + choice_flags(settings, {.offload = false}));
    adopt_choices(setup, settings);
    try {
      return peak_bytes_of(step_programs(setup, job, true));
    } catch (const DeviceOutOfMemory&) {
      return kRefusedByCompiler;
    }
  };
  const plan::Compiler compiler{compilation_of(xla_options(setup)), peak_bytes};
  // The compiler sees the steps alone.
  const uint64_t cache = job.answers ? cache_layout(job.model.config, job.scheduler).bytes() : 0;
  return plan::best_fit(job, open, {{budget.value_or(0) - std::min(cache, budget.value_or(0))}}, &compiler);
}

}  // namespace

std::vector<StepProgram> step_programs(const JobSetup& setup, const plan::JobShape& job, bool compiles) {
  const int64_t length = job.examples.longest;
  const Recipe& recipe = setup.recipe;
  const std::unique_ptr<Model> model = declare_model(setup);
  XlaOptions options = xla_options(setup);
  options.is_rehearsal = true;
  const std::unique_ptr<XlaBackend> backend = make_xla_backend(options);
  ModelShard shard(*backend, *model);
  const auto without_bytes = [](WeightReader stored) {
    return [stored = std::move(stored)](const std::string& name, const Region& region) {
      const DType type = stored(name, region).value_or(HostTensor{}).dtype;
      return HostTensor{has_blocks(type) ? type : DType::f32, shape_of(region)};
    };
  };
  shard.load(without_bytes(plan::shape_reader(*model, job.model)), setup.base, setup.adapter_placement());
  place_parameters(*backend, *model, setup);
  std::optional<FrozenShard> frozen;
  if (job.frozen)
    load_frozen(frozen, shard, setup, without_bytes(plan::shape_reader(*model, job.frozen->model)));
  const TrainerSettings settings = trainer_settings(recipe);
  Trainer trainer(shard, settings, frozen && !recipe.teacher.empty() ? &frozen->shard() : nullptr);
  backend->submit();

  // Two passes show all the programs, and the second step all the state.
  const int64_t pass =
      recipe.micro_batch.value_or(1) * backend->compilation().value_or(Backend::Compilation{}).shards;
  const std::vector<Example> group = plan::stand_in_group(*settings.objective, length);
  std::vector<Example> examples;
  for (int64_t i = 0; i < std::min(job.batch_size, 2 * pass); ++i)
    examples.insert(examples.end(), group.begin(), group.end());
  for (const int64_t step : {1, 2}) {
    backend->take_modules();
    trainer.step(step, examples, 0);
  }

  std::vector<StepProgram> programs;
  for (auto& [module, idle_bytes] : backend->take_modules()) {
    StepProgram& program = programs.emplace_back("pass", std::move(module), idle_bytes);
    if (compiles) program.memory = backend->compile(program.module);
  }
  if (settings.objective->weights_need_log_probs()) {
    for (size_t i = 0; i < programs.size(); ++i) programs[i].name = fmt::format("part-{}", i + 1);
  } else if (programs.size() > 2) {
    programs[1].name = "short-pass";
  }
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

plan::Fit fit_on_devices(JobSetup& setup, const plan::JobShape& job, Reporter& reporter) {
  const bool trains = job.kind == JobKind::train;
  if (!trains && (job.kind == JobKind::evaluate || setup.recipe.cache_tokens)) return {};
  plan::Fit fit = trains ? fit_step_on_devices(setup, job, reporter) : fit_cache_on_devices(setup, job);
  adopt_choices(setup, fit.settings, fit.cache_tokens);
  return fit;
}

}  // namespace shoal
