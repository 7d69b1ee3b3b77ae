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

XlaOptions rehearsal_options(const JobSetup& setup) {
  XlaOptions options = xla_options(setup);
  options.is_rehearsal = true;
  // Every pass is padded to the largest size.
  std::ranges::fill(options.passes.tokens, options.passes.tokens.empty() ? 0 : options.passes.tokens.back());
  return options;
}

class Rehearsal {
 public:
  Rehearsal(const JobSetup& setup, const plan::JobShape& job)
      : setup_(setup),
        job_(job),
        model_(declare_model(setup)),
        backend_(make_xla_backend(rehearsal_options(setup))),
        shard_(*backend_, *model_) {
    shard_.load(without_bytes(*model_, job.model), setup.base, setup.adapter_placement());
    place_parameters(*backend_, *model_, setup);
    if (job.frozen) load_frozen(frozen_, shard_, setup, without_bytes(*model_, job.frozen->model));
    backend_->submit();
  }

  // Two passes show all the programs, and the second step all the state.
  std::vector<StepProgram> train() {
    const TrainerSettings settings = trainer_settings(setup_.recipe);
    Trainer trainer(shard_, settings,
                    frozen_ && !setup_.recipe.teacher.empty() ? &frozen_->shard() : nullptr);
    backend_->submit();
    const std::vector<Example> examples = stand_ins(std::min(job_.batch_size, 2 * pass_examples()));
    for (const int64_t step : {1, 2}) {
      backend_->take_modules();
      trainer.step(step, examples, 0);
    }
    std::vector<StepProgram> programs = take("pass");
    if (settings.objective->weights_need_log_probs()) {
      for (size_t i = 0; i < programs.size(); ++i) programs[i].name = fmt::format("part-{}", i + 1);
    }
    programs.back().name = programs.size() == 1 ? "step" : "update";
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
      programs.back().name = "sample";
      return programs;
    };
    std::vector<StepProgram> programs = {step("decode-one", 1, 1).front()};
    if (options.max_running > 1) programs.push_back(step("decode", options.max_running, 1).front());
    const int64_t longest = std::min(options.step_tokens, longest_context(model_->config(), options));
    std::ranges::copy(step("prefill", options.step_tokens / longest, longest), std::back_inserter(programs));
    return programs;
  }

  CompiledMemory compile(const std::string& module) { return backend_->compile(module); }

 private:
  int64_t pass_examples() const {
    return setup_.recipe.micro_batch.value_or(1) * compilation_of(xla_options(setup_)).shards;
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
  Rehearsal rehearsal(setup, job);
  std::vector<StepProgram> programs = job.kind == JobKind::train   ? rehearsal.train()
                                      : job.kind == JobKind::serve ? rehearsal.serve()
                                                                   : rehearsal.evaluate();
  for (StepProgram& program : programs) {
    if (compiles) program.memory = rehearsal.compile(program.module);
  }
  return programs;
}

int64_t peak_bytes_of(const std::vector<StepProgram>& programs) {
  return std::ranges::max(programs, {}, &StepProgram::peak_bytes).peak_bytes();
}

}  // namespace shoal
