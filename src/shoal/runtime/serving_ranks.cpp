#include "shoal/runtime/serving_ranks.h"

#include "shoal/runtime/devices.h"
#include "shoal/runtime/leader.h"

namespace shoal {
namespace {

KvShard kv_shard_of(const JobSetup& setup, const ModelConfig& config) {
  if (setup.recipe.kv_shard.empty()) return default_kv_shard(config, setup.layout.mesh);
  return setup.recipe.kv_shard == "batch" ? KvShard::batch : KvShard::heads;
}

// For ranks that no plan has covered: as if they all shared this machine's memory.
void settle_cache(JobSetup& setup, const ModelConfig& config) {
  if (setup.recipe.cache_tokens) return;
  const int64_t pools = pool_count(setup.layout.mesh, kv_shard_of(setup, config));
  const uint64_t free = uses_xla(setup.recipe) ? room_for_cache(setup.recipe, config, setup.base) : available_memory() / pools;
  setup.recipe.cache_tokens = cache_tokens_within(free / 2, config, pool_options_of(setup, config));
}

std::shared_ptr<RankGroup> serving_crew(JobSetup setup, const ModelConfig& config, const JobWeights& weights,
                                        RankSource source) {
  source.recruit = [&config, recruit = std::move(source.recruit)](JobSetup& open) {
    std::shared_ptr<Links> links = recruit ? recruit(open) : nullptr;
    settle_cache(open, config);
    return links;
  };
  return std::make_shared<RankGroup>(std::move(setup), weights, source);
}

class CrewMaker {
 public:
  CrewMaker(JobSetup setup, ModelConfig config, JobWeights weights, RankSource source)
      : setup_(std::move(setup)),
        config_(std::move(config)),
        weights_(std::move(weights)),
        source_(std::move(source)),
        first_(serving_crew(setup_, config_, weights_, source_)),
        options_(serving_options_of(first_->setup())) {
    setup_.recipe.context = longest_context(config_, options_);
  }

  const SchedulerOptions& options() const { return options_; }

  std::unique_ptr<StepRunner> make(const RankLost* lost) {
    if (first_) return runner_on(std::exchange(first_, nullptr));
    // What made a thread fail would do so again, so its requests are given up first.
    if (lost != nullptr && (source_.recruit || !std::exchange(has_given_up_, true))) throw RankLost(*lost);
    has_given_up_ = false;
    return runner_on(serving_crew(setup_, config_, weights_, source_));
  }

 private:
  JobSetup setup_;
  ModelConfig config_;
  JobWeights weights_;
  RankSource source_;
  std::shared_ptr<RankGroup> first_;
  SchedulerOptions options_;
  bool has_given_up_ = false;
};

}  // namespace

SchedulerOptions serving_options_of(const JobSetup& setup) {
  const Recipe& recipe = setup.recipe;
  return {.precision = setup.base.precision,
          .cache = cache_type_named(recipe.kv_dtype),
          .cache_tokens = recipe.cache_tokens.value_or(0),
          .context = recipe.context.value_or(0),
          .max_running = recipe.max_batch};
}

SchedulerOptions pool_options_of(const JobSetup& setup, const ModelConfig& config) {
  SchedulerOptions options = serving_options_of(setup);
  options.max_running = piece_of(options.max_running, pool_count(setup.layout.mesh, kv_shard_of(setup, config)), 0).count;
  return options;
}

MeshCache mesh_cache_of(const JobSetup& setup, const ModelConfig& config) {
  return {setup.base.precision, cache_layout(config, pool_options_of(setup, config)), kv_shard_of(setup, config)};
}

MeshCache checked_cache_of(const JobSetup& setup, Model& model) {
  const ModelConfig& config = model.config();
  if (setup.recipe.context > config.context)
    fail_input("--context {} is more than the model's {} positions", setup.recipe.context.value_or(0),
               config.context);
  check_servable(model, setup.layout);
  return mesh_cache_of(setup, config);
}

ServingRanks start_serving_ranks(JobSetup setup, const ModelConfig& config, const JobWeights& weights,
                                 const RankSource& source) {
  const auto maker = std::make_shared<CrewMaker>(std::move(setup), config, weights, source);
  return {{[maker](const RankLost* lost) { return maker->make(lost); }}, maker->options()};
}

}  // namespace shoal
