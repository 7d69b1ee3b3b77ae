#include "shoal/api/ranks/rank_job.h"

#include "shoal/api/devices.h"

namespace shoal {
namespace {

// The folder for temporary files is often in memory, so the run's is better.
Path offload_folder_for(const Recipe& recipe, const RankMeans& means) {
  if (means.offload_folder) return *means.offload_folder;
  if (means.files == nullptr) return {};
  return !recipe.offload_dir.empty() || !path_exists(recipe.out) ? recipe.offload_dir : recipe.out;
}

std::unique_ptr<Backend> backend_for(const JobSetup& setup, const RankMeans& means) {
  const Recipe& recipe = setup.recipe;
  if (!uses_xla(recipe)) {
    return make_cpu_backend(means.threads, {.offload_folder = offload_folder_for(recipe, means),
                                            .rounds_gradients = !recipe.exact_gradients,
                                            .watch = means.watch});
  }
  return make_xla_backend(
      xla_options(recipe, declare_model(setup)->config(), setup.kind == JobKind::train, setup.reporter));
}

}  // namespace

RankJob::RankJob(const JobSetup& setup, int rank, const std::shared_ptr<Links>& links, const RankMeans& means)
    : backend(backend_for(setup, means)),
      model(declare_model(setup)),
      shard(*backend, *model, setup.layout, rank, links) {
  shard.load(means.reader, setup.base, setup.adapter_placement(), setup.recipe.seed.value_or(0));
  place_parameters(*backend, *model, setup.recipe);
  backend->submit();
  if (setup.kind != JobKind::train) return;
  trainer.emplace(shard, trainer_settings(setup.recipe));
  backend->submit();
  if (setup.resumes) trainer->optimizer().restore(means.reader);
  if (means.extend) trainer->extend(means.extend(shard));
}

}  // namespace shoal
