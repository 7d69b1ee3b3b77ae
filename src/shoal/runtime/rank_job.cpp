#include "shoal/runtime/rank_job.h"

#include "shoal/runtime/devices.h"

namespace shoal {
namespace {

// The folder for temporary files is often in memory, so the run's is better.
Path offload_folder_for(const Recipe& recipe, const RankResources& resources) {
  if (resources.offload_folder) return *resources.offload_folder;
  if (resources.files == nullptr) return {};
  return !recipe.offload_dir.empty() || !path_exists(recipe.out) ? recipe.offload_dir : recipe.out;
}

std::unique_ptr<Backend> backend_for(const JobSetup& setup, int rank, const RankResources& resources) {
  const Recipe& recipe = setup.recipe;
  if (device_of(setup, rank) != "cpu") {
    XlaOptions options = xla_options(setup, rank);
    options.watch = resources.watch;
    options.runs_apart = resources.runs_apart;
    if (resources.reporter != nullptr) options.reporter = resources.reporter;
    return make_xla_backend(options);
  }
  return make_cpu_backend(resources.threads, {.offload_folder = offload_folder_for(recipe, resources),
                                              .rounds_gradients = !recipe.exact_gradients,
                                              .narrows_products = narrows_products(recipe),
                                              .watch = resources.watch});
}

// Gives up a step whose gradients came from frozen weights that have changed, so that the state stays sound.
class FrozenWeightsGuard final : public StepExtension {
 public:
  FrozenWeightsGuard(const RankJob& job, std::unique_ptr<StepExtension> inner)
      : job_(job), inner_(std::move(inner)) {}

  bool sees_rows() const override { return inner_ && inner_->sees_rows(); }
  void before_forward(Pass& pass) override {
    if (inner_) inner_->before_forward(pass);
  }
  void after_forward(Pass& pass, double share) override {
    if (inner_) inner_->after_forward(pass, share);
  }
  bool before_update() override {
    return !job_.have_weights_changed() && (!inner_ || inner_->before_update());
  }
  void add_metrics(StepRecord& record) override {
    if (inner_) inner_->add_metrics(record);
  }

 private:
  const RankJob& job_;
  std::unique_ptr<StepExtension> inner_;
};

}  // namespace

RankJob::RankJob(const JobSetup& setup, int rank, const std::shared_ptr<Links>& links,
                 const RankResources& resources)
    : backend(backend_for(setup, rank, resources)),
      model(declare_model(setup)),
      shard(*backend, *model, setup.layout, rank, links),
      settings(trainer_settings(setup.recipe)) {
  const WeightReader watching_reader = [&](const std::string& name, const Region& region) {
    std::optional<HostTensor> values = resources.reader(name, region);
    if (values) weight_files.add(values->owner);
    return values;
  };
  shard.load(watching_reader, setup.base, setup.adapter_placement(), setup.recipe.seed.value_or(0));
  place_parameters(*backend, *model, setup);
  load_frozen(frozen, shard, setup, [&](const std::string& name, const Region& region) {
    return watching_reader(std::string(kFrozenPrefix) + name, region);
  });
  backend->submit();
  if (setup.kind != JobKind::train) return;
  trainer.emplace(shard, settings, frozen && !setup.recipe.teacher.empty() ? &frozen->shard() : nullptr);
  backend->submit();
  if (setup.resumes) trainer->optimizer().restore(resources.reader);
  std::unique_ptr<StepExtension> extension = resources.extend ? resources.extend(shard) : nullptr;
  // Weights that train, or that are on a device, are copies.
  if ((!setup.base.trains || frozen) && xla_ranks(setup) < setup.layout.mesh.size())
    extension = std::make_unique<FrozenWeightsGuard>(*this, std::move(extension));
  trainer->extend(std::move(extension));
}

void RankJob::adapt(const AdapterChange& change, const JobSetup& setup) {
  shard.set_adapters(change.outlines, change.values, setup.adapter_placement());
  place_parameters(*backend, *model, setup);
  backend->submit();
}

std::optional<StepRecord> RankJob::step_held() const {
  return trainer && !shard.layout().has_replicas_apart ? trainer->last_step() : std::nullopt;
}

bool RankJob::have_weights_changed() const {
  return shard.everyone().sum({weight_files.change() ? 1.0 : 0.0}).front() > 0;
}

std::optional<Predictions> RankJob::predict(Predictor predictor, std::span<const Example> examples,
                                            std::optional<int64_t> micro_batch) {
  Standard standard;
  if (predictor != Predictor::model)
    standard = settings.standard(predictor == Predictor::reference ? nullptr : &frozen.value().shard());
  Predictions predictions =
      shoal::predict(predictor == Predictor::reference ? frozen.value().shard() : shard, settings.precision,
                     examples, micro_batch, standard, settings.shares_prefixes);
  return have_weights_changed() ? std::nullopt : std::optional(std::move(predictions));
}

}  // namespace shoal
