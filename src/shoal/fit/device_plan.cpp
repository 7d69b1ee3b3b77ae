#include "shoal/fit/device_plan.h"

#include "shoal/base/json.h"
#include "shoal/base/memory.h"
#include "shoal/fit/training_fit.h"
#include "shoal/runtime/compiled_step.h"

namespace shoal {
namespace {

Json program_json(const StepProgram& program, const Path& folder) {
  Json json = {{"name", program.name}};
  if (!folder.empty()) {
    const Path file = folder / (program.name + ".mlir");
    write_atomically(real_file_system(), file, program.module);
    json["file"] = file.string();
  }
  if (!program.memory) return json;
  const CompiledMemory& memory = *program.memory;
  json.update({{"argument_bytes", memory.arguments},
               {"output_bytes", memory.results},
               {"alias_bytes", memory.aliased},
               {"temp_bytes", memory.temporaries},
               {"idle_bytes", program.idle_bytes},
               {"host_bytes", memory.host},
               {"peak_bytes", program.peak_bytes()}});
  return json;
}

}  // namespace

Json plan_on_devices(const Recipe& recipe, const std::string& config_json, const plan::TrainingShape& job,
                     const PlanOptions& options, Reporter& reporter) {
  if (!options.topology.empty())
    fail_input("--compile and --emit ask this host's compiler, so they take --mesh and no --topology");
  if (!options.emit.empty()) {
    if (path_exists(options.emit) && !std::filesystem::is_directory(options.emit))
      fail_input("--emit {} is not a folder", options.emit.string());
    real_file_system().make_folders(options.emit);
  }
  const bool trains_all = recipe.lora == 0;
  JobSetup setup{.kind = JobKind::train,
                 .recipe = recipe,
                 .config_json = config_json,
                 .base = {job.settings.precision, trains_all, trains_all ? std::nullopt : job.model.quantized,
                          job.lean}};
  if (!trains_all) setup.adapters = {job.adapter};
  if (job.model.config.layers_with_experts() > 0 && !recipe.balance_coef)
    setup.recipe.balance_coef = job.model.config.balance_coefficient;
  const bool compiles = options.compile;
  fit_on_devices(setup, job.examples.typical, job.examples.longest, reporter);
  const std::vector<StepProgram> programs = step_programs(setup, job.examples.longest, compiles, &reporter);

  const XlaOptions devices = xla_options(recipe, job.model.config, true, nullptr);
  // Virtual devices share this machine's memory.
  const uint64_t budget = device_budget(recipe).value_or(available_memory() / devices.mesh.devices());
  Json json = {{"peak_bytes", compiles ? Json(peak_bytes_of(programs)) : Json()},
               {"fits", compiles ? Json(peak_bytes_of(programs) <= budget) : Json()},
               {"tokens_per_second", Json()},
               {"ranks", devices.mesh.devices()},
               {"budget_bytes", budget},
               {"mesh", mesh_text(devices.mesh)},
               {"topology", devices_text(devices)},
               {"precision", recipe.precision},
               {"flags", choice_flags(trainer_settings(setup.recipe))},
               {"micro_batch", setup.recipe.micro_batch.value_or(1)}};
  for (const StepProgram& program : programs) json["programs"].push_back(program_json(program, options.emit));
  return json;
}

}  // namespace shoal
