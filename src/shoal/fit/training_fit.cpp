#include "shoal/fit/training_fit.h"

#include <fmt/format.h>

#include <bit>

#include "shoal/base/wording.h"
#include "shoal/loading/starting_weights.h"

namespace shoal {
namespace {

constexpr int64_t kSuggestedRank = 16;

class RemedyFinder {
 public:
  RemedyFinder(const Recipe& recipe, const plan::TrainingShape& job, const plan::Budget& budget)
      : recipe_(recipe), job_(job), budget_(budget), open_(open_choices_of(recipe)) {}

  std::vector<Remedy> find() {
    try_other_choices();
    if (job_.adapter.empty()) {
      plan::TrainingShape lean = job_;
      lean.lean = true;
      if (!job_.lean) suggest(lean, "--optimizer lean");
      if (!recipe_.from_scratch) try_adapters();
    } else if (!try_bases(job_, "") && job_.model.config.layers_with_experts() > 0) {
      try_adapters();
    }
    try_shorter_rows();
    return found_;
  }

 private:
  bool suggest(const plan::TrainingShape& job, const std::string& flags) {
    if (!plan::might_fit(job, budget_)) return false;
    const plan::Fit fit = plan::thriftiest_fit(job, open_, budget_);
    if (fit.fits()) found_.push_back({flags, fit.needed});
    return fit.fits();
  }

  void try_other_choices() {
    const plan::OpenChoices fixed{!open_.micro_batch, !open_.recompute, !open_.offload};
    if (!(fixed.micro_batch || fixed.recompute || fixed.offload) || !plan::might_fit(job_, budget_)) return;
    const plan::Fit fit = plan::fit_training(job_, {}, budget_);
    if (fit.fits()) found_.push_back({choice_flags(fit.settings, fixed), fit.needed});
  }

  // The finest that fits of the bases that are coarser than the job's.
  bool try_bases(plan::TrainingShape job, const std::string& flags) {
    for (const DType base : {DType::int8, DType::int4}) {
      if (job.model.quantized >= base) continue;
      job.model.quantized = base;
      if (suggest(job, fmt::format("{}--quantize {}", flags, name_of(base)))) return true;
    }
    return false;
  }

  // Adapters on every expert can outweigh a quantised base.
  void try_adapters() {
    plan::TrainingShape job = job_;
    job.lean = false;
    const Model model(job.model.config);
    LoraConfig lora{.rank = recipe_.lora > 0 ? recipe_.lora : kSuggestedRank,
                    .targets = default_lora_targets(model.parameters())};
    std::string flags = fmt::format("--lora {}{}", lora.rank, job_.lean ? " --optimizer adamw" : "");
    if (job.model.config.layers_with_experts() > 0) {
      lora.targets = attention_targets(model.parameters());
      flags += fmt::format(" --lora-targets {}", fmt::join(lora.targets, ","));
    }
    job.adapter = outline_of(model.parameters(), lora);
    if (!suggest(job, flags)) try_bases(job, flags + " ");
  }

  void try_shorter_rows() {
    plan::TrainingShape job = job_;
    const auto fits_at = [&](int64_t length) {
      job.examples = {length, length, job_.examples.target_share, job_.examples.held};
      return suggest(job, fmt::format("--seq-len {}", length));
    };
    const auto longest =
        static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(job.examples.longest - 1)));
    if (longest < kShortestSuggested || !fits_at(kShortestSuggested)) return;
    for (int64_t length = longest; length > kShortestSuggested; length /= 2) {
      if (!fits_at(length)) continue;
      found_.erase(found_.end() - 2);
      return;
    }
  }

  const Recipe& recipe_;
  const plan::TrainingShape& job_;
  const plan::Budget& budget_;
  plan::OpenChoices open_;
  std::vector<Remedy> found_;
};

}  // namespace

plan::TrainingShape training_shape_of(Recipe& recipe, const PlannedModel& planned, const RankSource& ranks,
                                      Reporter& reporter) {
  check_quantization(recipe);
  Model model(planned.description.config);
  const int64_t length =
      data_options_for({.data = {"-"}, .seq_len = recipe.seq_len}, model.config(), reporter).window();
  recipe.precision = name_of(precision_of(recipe));
  plan::TrainingShape job{.model = paper_model_of(recipe, planned.source, planned.description),
                          .lean = recipe.optimizer == "lean",
                          .settings = trainer_settings(recipe),
                          .layout = layout_of(recipe, model, ranks),
                          .batch_size = recipe.batch_size,
                          .examples = {length, length},
                          .rounds_gradients = !recipe.exact_gradients};
  if (recipe.lora == 0) return job;
  const std::vector<std::string> targets = recipe.lora_targets.empty()
                                               ? default_lora_targets(model.parameters(), recipe.dora)
                                               : recipe.lora_targets;
  job.adapter =
      outline_of(model.parameters(), {.rank = recipe.lora, .targets = targets, .dora = recipe.dora});
  return job;
}

plan::OpenChoices open_choices_of(const Recipe& recipe) {
  return {!recipe.micro_batch, recipe.recompute.empty(), recipe.offload.empty()};
}

std::string choice_flags(const TrainerSettings& settings, plan::OpenChoices which) {
  std::vector<std::string> flags;
  if (which.micro_batch) flags.push_back(fmt::format("--micro-batch {}", settings.micro_batch));
  if (which.recompute)
    flags.push_back(fmt::format("--recompute {}", fmt::join(settings.keeping.recompute, ",")));
  if (which.offload) flags.push_back(fmt::format("--offload {}", fmt::join(settings.keeping.offload, ",")));
  return fmt::format("{}", fmt::join(flags, " "));
}

std::vector<Remedy> training_remedies(const Recipe& recipe, const plan::TrainingShape& job,
                                      const plan::Budget& budget) {
  return RemedyFinder(recipe, job, budget).find();
}

plan::Fit fit_or_refuse(Recipe& recipe, plan::TrainingShape& job, const plan::Budget& budget,
                        Reporter& reporter) {
  const plan::OpenChoices open = open_choices_of(recipe);
  plan::Fit fit = plan::fit_training(job, open, budget);
  const std::string chosen = choice_flags(fit.settings, open);
  if (fit.fits()) {
    reporter.info(fmt::format("{}expects to need {} of memory, and {}",
                              chosen.empty() ? "The run " : "Chose " + chosen + "; the run ",
                              human_bytes(fit.needed), budget_text(recipe, fit.allowed)));
  } else {
    const auto remedies = [&] { return training_remedies(recipe, job, budget); };
    refuse_for_memory(recipe, fit, remedies, reporter);
    if (!chosen.empty()) reporter.info("Chose " + chosen);
  }
  job.settings = fit.settings;
  recipe.micro_batch = fit.settings.micro_batch;
  recipe.recompute = fit.settings.keeping.recompute;
  recipe.offload = fit.settings.keeping.offload;
  return fit;
}

}  // namespace shoal
