#include "shoal/api/train.h"

#include "shoal/api/cluster/hub_tensors.h"
#include "shoal/api/cluster/jobs.h"
#include "shoal/api/compiled_step.h"
#include "shoal/api/data_options.h"
#include "shoal/api/ranks/leader.h"
#include "shoal/api/training/loop.h"
#include "shoal/api/training/run_data.h"
#include "shoal/api/training/run_inputs.h"
#include "shoal/api/training/saved_model.h"
#include "shoal/base/hash.h"
#include "shoal/report/series.h"

namespace shoal {
namespace {

// Until a step is recorded there is nothing to lose, so a failed start does not bind the next command.
bool has_begun(const RunPaths& run) {
  const bool has_steps = std::filesystem::exists(run.metrics()) && !std::filesystem::is_empty(run.metrics());
  return std::filesystem::exists(run.recipe()) && (has_steps || !checkpoint_steps(run.checkpoints()).empty());
}

// The weights among the training state, under their own names.
std::vector<TensorSpec> weight_specs(const std::vector<TensorSpec>& state, DType dtype) {
  std::vector<TensorSpec> weights;
  for (const TensorSpec& spec : state) {
    if (spec.name.starts_with(kModelPrefix))
      weights.push_back({spec.name.substr(kModelPrefix.size()), dtype, spec.shape});
  }
  std::ranges::sort(weights, {}, &TensorSpec::name);
  return weights;
}

uint64_t checkpoint_bytes(const std::vector<TensorSpec>& state) {
  constexpr uint64_t kListingBytes = 300;  // of a tensor, in its file's header and in the index
  uint64_t bytes = 0;
  for (const TensorSpec& spec : state) bytes += spec.byte_size() + kListingBytes;
  return bytes;
}

// "1 step", "1,000 steps"
std::string count_of(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", with_commas(count), noun, count == 1 ? "" : "s");
}

std::vector<int64_t> planned_saves(const TrainingPlan& plan, int64_t first_step) {
  std::vector<int64_t> steps;
  const int64_t every = plan.recipe.save_every;
  constexpr size_t kEnoughToJudge = 100'000;
  for (int64_t step = first_step + 1; every > 0 && step < plan.steps && steps.size() < kEnoughToJudge;
       ++step) {
    if (step % every == 0) steps.push_back(step);
  }
  steps.push_back(plan.steps);
  return steps;
}

// Everything that can be refused is checked before anything in the run folder changes.
class TrainingJob {
 public:
  TrainingJob(const Recipe& asked, RunFolder& folder, FileSystem& files, Reporter& reporter,
              const std::atomic<bool>& stop, const RankSource& ranks)
      : folder_(folder),
        run_(folder.paths()),
        files_(files),
        reporter_(reporter),
        stop_(stop),
        ranks_(ranks),
        first_inputs_(has_begun(run_) ? std::optional(RunInputs::read(run_)) : std::nullopt),
        recipe_(first_inputs_ ? resume_recipe(load_recipe({run_.recipe()}), asked) : asked),
        has_saved_micro_batch_(recipe_.micro_batch != asked.micro_batch),
        checkpoints_(files, reporter, run_.checkpoints(), {recipe_.keep_last, recipe_.keep_every}),
        checkpoint_(load_newest_checkpoint(run_.checkpoints(), reporter)),
        source_(open_source()),
        // A checkpoint's files already have the recipe's config and chat options in them.
        description_(checkpoint_ ? describe_model({}, source_, {})
                                 : describe_model(recipe_, source_, chat_options(recipe_))),
        model_(description_.config),
        start_(starting_weights(recipe_, model_, source_, checkpoint_.has_value(), reporter, &stop)),
        data_(recipe_, description_, run_, first_inputs_, reporter, stop) {}

  TrainResult run(const RunObserver& observer) {
    LoopState state = checkpoint_ ? LoopState::of(*checkpoint_) : LoopState{};
    TrainResult result{recipe_, state.step, state.step, state.skipped};
    const std::optional<DataScan> scan = data_.scan(recipe_, state.data_position);
    if (!scan) return result;
    RunInputs inputs = gather_inputs(*scan);
    TrainingPlan plan = plan_training(
        recipe_, {source_, description_, model_, start_, data_.training(), *scan, has_saved_micro_batch_},
        ranks_, reporter_);
    if (plan.steps < state.step) {
      fail_input("cannot resume {}: --epochs {} makes {}, and it has done {}", run_.root.string(),
                 recipe_.epochs.value_or(1), count_of(plan.steps, "step"), with_commas(state.step));
    }
    const std::optional<Dataset> validation = data_.validation(files_, inputs);

    const Checkpoint* resumed = checkpoint_ ? &*checkpoint_ : nullptr;
    JobSetup setup =
        training_setup(plan.recipe, model_, description_.config_json, start_, plan.layout, resumed);
    if (uses_xla(recipe_)) plan.recipe = settle_on_devices(setup, *scan, reporter_);
    Crew crew(std::move(setup), training_weights(model_, start_, resumed), ranks_, files_);
    const std::vector<TensorSpec> specs = training_state_specs(crew.setup());
    if (stop_) return result;

    prepare_folder(plan, inputs, state.step);
    announce(plan, crew.setup(), specs, state.step, validation.has_value());
    let_go_of_sources();
    MetricsLog metrics(files_, reporter_, run_, state.step);
    TrainingLoop loop({plan, crew, files_, data_.training(), validation, checkpoints_, metrics, reporter_,
                       stop_, ranks_.has_better},
                      std::move(state));
    const bool finished = loop.run(observer);
    if (finished && !std::filesystem::exists(run_.model())) {
      folder_.publish_model([&](const Path& into) {
        write_model(
            files_, into, run_.model_files(), weight_specs(specs, inputs.saved_type),
            [&](const TensorSpec& spec) { return tensor_from(crew, std::string(kModelPrefix) + spec.name); });
      });
    }
    return {plan.recipe, result.resumed_step,     loop.state().step, loop.state().skipped,
            finished,    loop.data_wait_seconds()};
  }

 private:
  ModelSource open_source() {
    if (checkpoint_ && !first_inputs_) {
      fail_input("{} has checkpoints but no recipe.toml; each checkpoint's index holds a copy",
                 run_.root.string());
    }
    if (!checkpoint_ && std::filesystem::exists(run_.model())) {
      fail_input(
          "{} is finished and has no checkpoint to go on from; to train its model further, name it as the "
          "model and give another --out",
          run_.root.string());
    }
    // What --base names may have changed since the run began, and only its bytes can tell.
    const bool is_base_unpinned = first_inputs_ && !recipe_.base.empty();
    const HubFiles wanted = is_base_unpinned ? HubFiles::weights : files_to_run(recipe_);
    if (checkpoint_) return open_checkpoint(run_, *checkpoint_, named_base(), wanted, reporter_, &stop_);
    const bool needs_weights = !recipe_.from_scratch && recipe_.init_from.empty();
    if (needs_weights) refuse_hopeless_download(recipe_, ranks_);
    ModelSource source =
        open_recipe_model(recipe_, needs_weights ? wanted : HubFiles::tokenizer, reporter_, &stop_);
    if (source.config_file.empty() && recipe_.config.empty())
      fail_input("no model given; name a Hub id, a folder or a config file");
    if (!source.reference.commit.empty() && recipe_.model == source.reference.name)
      recipe_.model = source.reference.pinned();
    return source;
  }

  // Where a LoRA run's base is now, if the recipe says. A local one may have moved since the run began.
  std::string named_base() const {
    if (recipe_.lora == 0) return "";
    const Path model = recipe_.model;
    const bool is_local_base = !model.empty() && std::filesystem::exists(model / "config.json") &&
                               !std::filesystem::exists(model / kAdapterConfigFile);
    return recipe_.base.empty() && is_local_base ? recipe_.model : recipe_.base;
  }

  // A base that was still on the Hub when the run began is known by its commit.
  uint64_t base_fingerprint() const {
    const uint64_t of_commit = checksum(source_.base.pinned());
    const uint64_t first = first_inputs_ ? first_inputs_->frozen_weights : of_commit;
    if (cluster::has_tensors_on_hub(start_.base)) return first;
    return first_inputs_ && first == of_commit ? first : fingerprint_weights(start_.base);
  }

  // All but the validation data's fingerprint.
  RunInputs gather_inputs(const DataScan& scan) const {
    RunInputs inputs = first_inputs_.value_or(
        RunInputs{.saved_type = saved_type_for(description_, start_, precision_of(recipe_))});
    inputs.scan = scan;
    if (std::filesystem::exists(recipe_.chat_template))
      inputs.chat_template = checksum(read_file(recipe_.chat_template));
    if (start_.lora) inputs.frozen_weights = base_fingerprint();
    if (first_inputs_) inputs.check_same_as(*first_inputs_, run_);
    return inputs;
  }

  void prepare_folder(const TrainingPlan& plan, const RunInputs& inputs, int64_t first_step) {
    if (first_step < plan.steps) folder_.retire_model();
    // The recipe goes first, as it is what marks the folder as a run.
    write_atomically(files_, run_.recipe(), to_toml(plan.recipe));
    inputs.write(files_, run_);
    if (checkpoint_ && start_.lora) follow_base(files_, run_, *start_.lora);
    if (checkpoint_) return;
    folder_.publish_model_files(
        [&](const Path& into) { write_model_files(files_, into, description_, start_, inputs.saved_type); });
  }

  void announce(const TrainingPlan& plan, const JobSetup& setup, const std::vector<TensorSpec>& specs,
                int64_t first_step, bool validates) {
    if (first_step >= plan.steps) return;
    int64_t trained = 0;
    for (const TensorSpec& spec : weight_specs(specs, DType::f32)) trained += element_count(spec.shape);
    const Mesh& mesh = setup.layout.mesh;
    const std::string where =
        uses_xla(recipe_)  ? devices_text(xla_options(recipe_, model_.config(), true, nullptr))
        : mesh.size() == 1 ? count_of(threads_of(recipe_), "thread")
                           : fmt::format("{} ({})", count_of(mesh.size(), "rank"), mesh.to_string());
    reporter_.info(fmt::format(
        "Training {}{} for {} of {}, {} at a time, in {} on {}", count_of(trained, "parameter"),
        start_.lora ? " (LoRA)" : "", count_of(plan.steps, "step"), count_of(recipe_.batch_size, "example"),
        std::min(setup.recipe.micro_batch.value_or(1), recipe_.batch_size), plan.recipe.precision, where));
    if (first_step > 0) reporter_.info("Resuming after step " + with_commas(first_step));
    checkpoints_.warn_if_disk_is_short(checkpoint_bytes(specs), planned_saves(plan, first_step), validates);
  }

  // While its files are mapped, deleting the checkpoint that was resumed from would free no space.
  void let_go_of_sources() {
    checkpoint_.reset();
    source_ = {};
    start_ = {};
  }

  RunFolder& folder_;
  const RunPaths& run_;
  FileSystem& files_;
  Reporter& reporter_;
  const std::atomic<bool>& stop_;
  const RankSource& ranks_;
  std::optional<RunInputs> first_inputs_;  // present if the run has begun
  Recipe recipe_;
  bool has_saved_micro_batch_;
  CheckpointStore checkpoints_;
  std::optional<Checkpoint> checkpoint_;
  ModelSource source_;
  ModelDescription description_;
  Model model_;
  StartingWeights start_;
  RunData data_;
};

}  // namespace

TrainResult train(const Recipe& recipe, Reporter& reporter, const std::atomic<bool>& stop, FileSystem& files,
                  const RankSource& ranks, const RunObserver& observer) {
  if (recipe.out.empty()) fail_input("no run folder given; add --out RUN");
  const bool is_new = !std::filesystem::exists(recipe.out);
  RunFolder folder(files, recipe.out);
  const auto attempt = [&](const RankSource& source) {
    return TrainingJob(recipe, folder, files, reporter, stop, source).run(observer);
  };
  const auto saved_step = [&] {
    const std::vector<int64_t> steps = checkpoint_steps(folder.paths().checkpoints());
    return steps.empty() ? 0 : std::ranges::max(steps);
  };
  try {
    if (!recipe.cluster || ranks.count > 0 || ranks.extend) return attempt(ranks);
    return cluster::train_on(recipe, saved_step(), reporter, stop, attempt);
  } catch (const cluster::WaitStopped&) {
    return {.recipe = recipe, .step = saved_step()};
  } catch (const DownloadStopped&) {
    return {recipe};
  } catch (const InputError&) {
    if (is_new && !has_begun(folder.paths())) files.remove_all(recipe.out);
    throw;
  }
}

}  // namespace shoal
