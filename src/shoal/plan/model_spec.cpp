#include "shoal/plan/model_spec.h"

namespace shoal::plan {

WeightCounts weight_counts(const ModelConfig& config) {
  const int64_t table = config.vocabulary * config.width;
  const int64_t mixed = config.layers_with_experts();
  const int64_t attention = 2 * (config.heads + config.kv_heads) * config.head_dim * config.width;
  const int64_t feed_forward = (config.rotary ? 3 : 2) * config.feed_forward.inner * config.width;
  const int64_t dense = std::ssize(config.layers) * (attention + feed_forward) - mixed * feed_forward + table;
  const int64_t expert = mixed * 3 * config.mixture.expert.inner * config.width;
  const int64_t experts = expert * config.mixture.experts;
  return {dense + experts + (config.tied ? 0 : table), experts, dense + expert * config.mixture.top_k};
}

WeightReader shape_reader(const Model& model, DType stored) {
  std::set<std::string_view> fresh;
  for (const Parameter& parameter : model.parameters().adapters) fresh.insert(parameter.name);
  return [fresh = std::move(fresh), stored](const std::string& name, const Region& region) {
    return fresh.contains(name) ? std::nullopt : std::optional(HostTensor{stored, shape_of(region)});
  };
}

// Measured on the release build, and rounded up.
uint64_t program_bytes(const ModelSpec& paper, const Model& model) {
  const ParameterSet& parameters = model.parameters();
  return 24'000'000 + (paper.has_tokenizer ? 250 * paper.config.vocabulary : 0) +
         3000 * (parameters.base.size() + parameters.adapters.size());
}

}  // namespace shoal::plan
