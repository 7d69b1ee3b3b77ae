#include "shoal/fit/serving_fit.h"

#include "shoal/base/wording.h"
#include "shoal/runtime/serving_ranks.h"

namespace shoal {
namespace {

constexpr int64_t kLeastUsefulCache = 256;

// 0 for one that is not on this machine yet.
uint64_t adapter_file_bytes(const Path& folder) {
  for (const Path& place : {folder, folder / "model"}) {
    std::error_code missing;
    const uint64_t bytes = std::filesystem::file_size(place / kAdapterWeightsFile, missing);
    if (!missing) return bytes;
  }
  return 0;
}

}  // namespace

plan::ServingShape serving_shape_of(const Recipe& recipe, const ModelSource& source,
                                    const ModelDescription& description, const RankSource& ranks) {
  Model model(description.config);
  const JobSetup setup{
      .recipe = recipe, .base = {precision_of(recipe)}, .layout = layout_of(recipe, model, ranks)};
  const KvShard kv_shard = checked_cache_of(setup, model).shard;
  const Mesh& mesh = setup.layout.mesh;
  plan::ServingShape job{paper_model_of(recipe, source, description),
                         pool_options_of(setup, model.config()),
                         setup.layout,
                         kv_shard,
                         adapter_file_bytes(source.reference.name),
                         threads_of_rank(recipe, mesh, ranks)};
  for (const auto& [name, path] : recipe.adapter) job.adapter_bytes += adapter_file_bytes(path);
  return job;
}

ServingFit fit_serving(const Recipe& recipe, plan::ServingShape job, const plan::Budget& budget) {
  SchedulerOptions& options = job.scheduler;
  if (options.cache_tokens > 0) return {options.cache_tokens, plan::serving_cost(job, budget)};
  const KvLayout layout = cache_layout(job.model.config, options);
  const int64_t context = longest_context(job.model.config, options);
  const int64_t least = layout.pages_for(recipe.context.value_or(std::min(context, kLeastUsefulCache)));
  const double share = recipe.memory.empty() ? 0.5 : 1;
  // A step's own memory grows with the cache too, so the first guess may be a little large.
  for (int64_t pages = least, most = options.max_running * layout.pages_for(context);;) {
    options.cache_tokens = pages * layout.page_size;
    plan::ServingCost cost = plan::serving_cost(job, budget);
    plan::Fit uncached = cost.fit;
    for (plan::MemoryUse& memory : uncached.memory) memory.cache = 0;
    uncached.weigh(budget, job.layout.mesh, job.threads);
    const auto room = static_cast<double>(uncached.allowed - std::min(uncached.allowed, uncached.needed));
    // What the fullest rank or machine holds, for each byte of one pool.
    const double weight = std::max(1.0, static_cast<double>(cost.fit.needed) - static_cast<double>(uncached.needed)) /
        static_cast<double>(cache_layout(job.model.config, options).bytes());
    const auto bytes = static_cast<uint64_t>(std::min(room * share / weight, 1e18));
    int64_t affordable = std::clamp(layout.pages_for(cache_tokens_within(bytes, job.model.config, options)), least, most);
    if (affordable == pages && !cost.fit.fits()) affordable = std::max(least, pages - 1 - pages / 16);
    if (affordable == pages) return {options.cache_tokens, std::move(cost)};
    pages = most = affordable;
  }
}

std::vector<Remedy> serving_remedies(const Recipe& recipe, const plan::ServingShape& job,
                                     const plan::Budget& budget) {
  std::vector<Remedy> found;
  const auto suggest = [&](const Recipe& changed, const plan::ServingShape& other, const std::string& flags) {
    const auto [tokens, cost] = fit_serving(changed, other, budget);
    if (cost.fit.fits())
      found.push_back({flags.empty() ? fmt::format("--cache-tokens {}", tokens) : flags, cost.fit.needed});
    return cost.fit.fits();
  };
  if (recipe.cache_tokens || recipe.context) {
    Recipe open = recipe;
    open.context.reset();
    plan::ServingShape other = job;
    other.scheduler.cache_tokens = 0;
    suggest(open, other, "");
    other = job;
    other.scheduler.cache = CacheType::int8;
    if (job.scheduler.cache != CacheType::int8) suggest(recipe, other, "--kv-dtype int8");
  }
  for (const DType weights : {DType::int8, DType::int4}) {
    plan::ServingShape rounded = job;
    rounded.model.quantized = weights;
    if (job.model.quantized < weights &&
        suggest(recipe, rounded, fmt::format("--quantize {}", name_of(weights))))
      break;
  }
  return found;
}

std::optional<int64_t> fitted_cache_tokens(const Recipe& recipe, const ModelSource& source,
                                           const ModelDescription& description, const RankSource& ranks,
                                           Reporter& reporter) {
  if (!is_limited_here(recipe, ranks)) return recipe.cache_tokens;
  const plan::ServingShape job = serving_shape_of(recipe, source, description, ranks);
  const plan::Budget budget = budget_of(recipe, ranks);
  const auto [tokens, cost] = fit_serving(recipe, job, budget);
  if (!cost.fit.fits()) {
    refuse_for_memory(recipe, cost.fit, [&] { return serving_remedies(recipe, job, budget); }, reporter);
  } else if (!recipe.cache_tokens && (recipe.max_batch > 1 || !recipe.memory.empty())) {
    reporter.info(fmt::format("Chose --cache-tokens {}; with the cache full this needs {} of memory, and {}",
                              tokens, human_bytes(cost.fit.needed), budget_text(recipe, cost.fit.allowed)));
  }
  return tokens;
}

}  // namespace shoal
