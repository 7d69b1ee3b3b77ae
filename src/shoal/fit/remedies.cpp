#include "shoal/fit/remedies.h"

#include <fmt/format.h>

#include <bit>

#include "shoal/base/wording.h"
#include "shoal/fit/job_shapes.h"

namespace shoal {
namespace {

constexpr int64_t kSuggestedRank = 16;
constexpr int64_t kShortestSuggested = 128;  // as a --seq-len

class RemedyFinder {
 public:
  RemedyFinder(const Recipe& recipe, const plan::JobShape& job, plan::OpenChoices open,
               const plan::Budget& budget)
      : recipe_(recipe), job_(job), budget_(budget), open_(open) {}

  std::vector<Remedy> find() {
    try_smaller_teacher();
    if (job_.kind == JobKind::train) try_training();
    if (job_.kind == JobKind::evaluate) try_shorter_passes();
    if (job_.kind == JobKind::serve) try_smaller_caches();
    if (job_.kind != JobKind::train) try_bases(job_, "");
    return found_;
  }

 private:
  void try_smaller_teacher() {
    for (const DType type : {DType::int8, DType::int4}) {
      plan::JobShape job = job_;
      if (!job.frozen || !job.frozen->teaches || job.frozen->outline.quantized >= type) continue;
      job.frozen->outline.quantized = job.frozen->model.quantized = type;
      if (suggest(job, fmt::format("--teacher-quantize {}", name_of(type)))) return;
    }
  }

  void try_training() {
    try_other_choices();
    if (job_.adapter.empty()) {
      plan::JobShape lean = job_;
      lean.lean = true;
      if (!job_.lean) suggest(lean, "--optimizer lean");
      if (!recipe_.from_scratch) try_adapters();
    } else if (!try_bases(job_, "") && job_.model.config.layers_with_experts() > 0) {
      try_adapters();
    }
    try_shorter_rows("");
  }

  void try_shorter_passes() {
    plan::JobShape job = job_;
    job.scored_tokens = job.examples.longest;
    if (!suggest(job, "--micro-batch 1")) try_shorter_rows(" --micro-batch 1");
  }

  void try_smaller_caches() {
    if (!recipe_.cache_tokens && !recipe_.context) return;
    plan::JobShape job = job_;
    job.scheduler.cache_tokens = 0;
    // Failing that, one that is too small for the context.
    if (!plan::best_fit(job, open_, budget_).fits()) job.scheduler.context = 0;
    if (const plan::Fit fit = plan::best_fit(job, open_, budget_); fit.fits())
      found_.push_back({fmt::format("--cache-tokens {}", fit.cache_tokens), fit.needed});
    job = job_;
    if (std::exchange(job.scheduler.cache, CacheType::int8) != CacheType::int8)
      suggest(job, "--kv-dtype int8");
  }

  bool suggest(const plan::JobShape& job, const std::string& flags) {
    if (!plan::might_fit(job, budget_)) return false;
    const plan::Fit fit = plan::thriftiest_fit(job, open_, budget_);
    if (fit.fits()) found_.push_back({flags, fit.needed});
    return fit.fits();
  }

  void try_other_choices() {
    const plan::OpenChoices fixed{!open_.micro_batch, !open_.recompute, !open_.offload};
    if (!(fixed.micro_batch || fixed.recompute || fixed.offload) || !plan::might_fit(job_, budget_)) return;
    const plan::Fit fit = plan::best_fit(job_, {}, budget_);
    if (fit.fits()) found_.push_back({choice_flags(fit.settings, fixed), fit.needed});
  }

  // The finest that fits of the bases that are coarser than the job's.
  bool try_bases(plan::JobShape job, const std::string& flags) {
    for (const DType base : {DType::int8, DType::int4}) {
      if (job.model.quantized >= base) continue;
      job.model.quantized = base;
      if (suggest(job, fmt::format("{}--quantize {}", flags, name_of(base)))) return true;
    }
    return false;
  }

  // Adapters on every expert can outweigh a quantised base.
  void try_adapters() {
    plan::JobShape job = job_;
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
    if (job.frozen && recipe_.teacher.empty() && recipe_.reference.empty())
      job.frozen->outline.shares_base = true;
    if (!suggest(job, flags)) try_bases(job, flags + " ");
  }

  void try_shorter_rows(std::string_view more_flags) {
    plan::JobShape job = job_;
    const auto fits_at = [&](int64_t length) {
      job.examples = {length, length, job_.examples.target_share, job_.examples.held};
      job.scored_tokens = length;
      if (job.rollout_tokens == 0)
        return suggest(
            job, fmt::format("--seq-len {}{}", length / job.settings.objective->group_size(), more_flags));
      const int64_t answer = length - (job_.examples.longest - job_.rollout_tokens);
      job.scheduler.context = job.scheduler.cache_tokens = length;
      return answer > 0 &&
             suggest(job, fmt::format("--max-tokens {0} --cache-tokens {1}{2}", answer, length, more_flags));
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
  const plan::JobShape& job_;
  const plan::Budget& budget_;
  plan::OpenChoices open_;
  std::vector<Remedy> found_;
};

}  // namespace

std::vector<Remedy> remedies_for(const Recipe& recipe, const plan::JobShape& job, plan::OpenChoices open,
                                 const plan::Budget& budget) {
  return RemedyFinder(recipe, job, open, budget).find();
}

std::string remedies_text(const std::vector<Remedy>& remedies) {
  if (remedies.empty())
    return "No flag makes it fit: it needs more --memory, more machines or a smaller model.";
  std::string text;
  for (const auto& [flags, bytes] : remedies)
    text += fmt::format("{} with {} ({})", text.empty() ? "It would fit" : ", or", flags, human_bytes(bytes));
  return text + ".";
}

}  // namespace shoal
