#include "shoal/fit/rehearsal.h"

#include <bit>
#include <cmath>

#include "shoal/parallel/batch_predictions.h"
#include "shoal/plan/training.h"

namespace shoal {
namespace {

// In steps of an eighth, so that like jobs share programs.
int64_t round_size(double tokens) {
  const auto step = std::max<int64_t>(64, std::bit_floor(static_cast<uint64_t>(tokens)) / 8);
  return std::llround(std::ceil(tokens / static_cast<double>(step))) * step;
}

WeightReader without_bytes(const Model& model, const plan::ModelSpec& spec) {
  return [stored = plan::shape_reader(model, spec)](const std::string& name, const Region& region) {
    const DType type = stored(name, region).value_or(HostTensor{}).dtype;
    return HostTensor{has_blocks(type) ? type : DType::f32, shape_of(region)};
  };
}

XlaOptions rehearsal_options(const JobSetup& setup, int rank) {
  XlaOptions options = xla_options(setup, rank);
  options.is_rehearsal = true;
  // Every pass is padded to the largest size.
  std::ranges::fill(options.passes.tokens, options.passes.tokens.empty() ? 0 : options.passes.tokens.back());
  return options;
}

class Rehearsal {
 public:
  Rehearsal(const JobSetup& setup, const plan::JobShape& job, int rank)
      : setup_(setup),
        job_(job),
        model_(declare_model(setup)),
        backend_(make_xla_backend(rehearsal_options(setup, rank))),
        shard_(*backend_, *model_, setup.layout, rank) {
    shard_.load(without_bytes(*model_, job.model), setup.base, setup.adapter_placement());
    place_parameters(*backend_, *model_, setup);
    if (job.frozen) load_frozen(frozen_, shard_, setup, without_bytes(*model_, job.frozen->model));
    backend_->submit();
  }

  // One pass more than a stage holds at once shows all the programs, and the second step all the state.
  std::vector<StepProgram> train() {
    TrainerSettings settings = trainer_settings(setup_.recipe);
    settings.sync_every = 0;  // merging is the host's work
    Trainer trainer(shard_, settings,
                    frozen_ && !setup_.recipe.teacher.empty() ? &frozen_->shard() : nullptr);
    backend_->submit();
    const int64_t stages = setup_.layout.mesh.size_along({"pipeline"});
    const bool holds_all = stages > 1 && setup_.layout.schedule == PipelineSchedule::gpipe;
    const std::vector<Example> examples =
        stand_ins(holds_all ? job_.batch_size : std::min(job_.batch_size, (stages + 1) * pass_examples()));
    for (const int64_t step : {1, 2}) {
      backend_->take_modules();
      trainer.step(step, examples, 0);
    }
    std::vector<StepProgram> programs = take("pass");
    if (settings.objective->weights_need_log_probs() || setup_.layout.mesh.size() > 1) {
      for (size_t i = 0; i < programs.size(); ++i) programs[i].name = fmt::format("part-{}", i + 1);
    }
    if (!programs.empty()) programs.back().name = programs.size() == 1 ? "step" : "update";
    return programs;
  }

  std::vector<StepProgram> evaluate() {
    const std::vector<Example> examples = stand_ins(pass_examples());
    backend_->take_modules();
    predict(shard_, setup_.base.precision, examples, setup_.recipe.micro_batch);
    return take("pass");
  }

  std::vector<StepProgram> serve() {
    ShardDecoder decoder(shard_, mesh_cache_of(setup_));
    const SchedulerOptions options = scheduler_options(setup_);
    const KvLayout& layout = decoder.cache().layout();
    const Draw draw;
    const auto step = [&](const std::string& name, int64_t sequences, int64_t length) {
      const std::vector<int32_t> tokens(length);
      const PageLists pages(layout.groups.size(), std::vector<int32_t>(layout.pages_for(length)));
      backend_->take_modules();
      decoder.step(std::vector(sequences, SequenceStep{.tokens = tokens, .pages = pages, .draw = &draw}));
      std::vector<StepProgram> programs = take(name);
      if (shard_.is_last_stage()) programs.back().name = "sample";
      return programs;
    };
    if (shard_.shards().layers.count == 0 && !shard_.is_first_stage() && !shard_.is_last_stage()) return {};
    std::vector<StepProgram> programs = {step("decode-one", 1, 1).front()};
    if (options.max_running > 1) programs.push_back(step("decode", options.max_running, 1).front());
    const int64_t longest = std::min(options.step_tokens, longest_context(model_->config(), options));
    std::ranges::copy(step("prefill", options.step_tokens / longest, longest), std::back_inserter(programs));
    return programs;
  }

  CompiledMemory compile(const std::string& module) { return backend_->compile(module); }

 private:
  // Of all the replicas.
  int64_t pass_examples() const {
    return setup_.recipe.micro_batch.value_or(1) * backend_->compilation().value().shards *
           setup_.layout.mesh.size_along({"data"});
  }

  // The padding makes up their length.
  std::vector<Example> stand_ins(int64_t count) const {
    const int64_t each = setup_.passes.tokens.back() / setup_.recipe.micro_batch.value_or(1);
    const Objective& objective = *job_.settings.objective;
    const int64_t size = objective.group_size();
    const std::vector<Example> group = plan::stand_in_group(
        objective, std::max(std::min(each, job_.examples.longest) / size, int64_t{1}) * size);
    std::vector<Example> examples;
    for (int64_t i = 0; i < count; ++i) examples.insert(examples.end(), group.begin(), group.end());
    return examples;
  }

  std::vector<StepProgram> take(const std::string& name) {
    std::vector<StepProgram> programs;
    for (auto& [module, idle_bytes] : backend_->take_modules())
      programs.push_back({name, std::move(module), idle_bytes});
    return programs;
  }

  const JobSetup& setup_;
  const plan::JobShape& job_;
  std::unique_ptr<Model> model_;
  std::unique_ptr<XlaBackend> backend_;
  ModelShard shard_;
  std::optional<FrozenShard> frozen_;
};

}  // namespace

PassSizes pass_sizes(const JobSetup& setup, const plan::JobShape& job, int64_t micro_batch) {
  const plan::ExampleSizes& examples = job.examples;
  const int64_t shards = compilation_of(xla_options(setup)).shards;
  const int64_t count = job.kind == JobKind::train
                            ? std::min(micro_batch, (job.batch_size + shards - 1) / shards)
                            : micro_batch;
  // Each example goes to the emptiest shard.
  const int64_t fullest =
      examples.largest_pass(count * shards) / shards + (shards > 1 ? examples.longest : 0);
  const int64_t largest = round_size(static_cast<double>(std::min(count * examples.longest, fullest)));
  // Most passes are within a deviation of the mean, taking an example's to be half its length.
  const double usual = static_cast<double>(count * examples.typical) * (1 + 0.5 / std::sqrt(count));
  PassSizes sizes{.longest_example = examples.longest};
  for (const double tokens : {usual, std::min(2 * usual, std::sqrt(usual * static_cast<double>(largest)))}) {
    const int64_t size = round_size(tokens);
    // A smaller gain does not repay compiling.
    const bool is_apart = sizes.tokens.empty() || 5 * sizes.tokens.back() <= 4 * size;
    if (is_apart && 5 * size <= 4 * largest) sizes.tokens.push_back(size);
  }
  sizes.tokens.push_back(largest);
  return sizes;
}

std::vector<StepProgram> step_programs(const JobSetup& setup, const plan::JobShape& job, bool compiles) {
  const Mesh& mesh = setup.layout.mesh;
  const std::vector<int> stages = mesh.ranks_along({"pipeline"}, mesh.ranks().front());
  std::vector<StepProgram> programs;
  for (size_t stage = 0; stage < stages.size(); ++stage) {
    Rehearsal rehearsal(setup, job, stages[stage]);
    for (StepProgram& program : job.kind == JobKind::train   ? rehearsal.train()
                                : job.kind == JobKind::serve ? rehearsal.serve()
                                                             : rehearsal.evaluate()) {
      if (compiles) program.memory = rehearsal.compile(program.module);
      if (stages.size() > 1) program.name = fmt::format("stage-{}-{}", stage + 1, program.name);
      programs.push_back(std::move(program));
    }
  }
  return programs;
}

int64_t peak_bytes_of(const std::vector<StepProgram>& programs) {
  return std::ranges::max(programs, {}, &StepProgram::peak_bytes).peak_bytes();
}

}  // namespace shoal
