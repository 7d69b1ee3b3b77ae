#include "shoal/plan/model_spec.h"

#include <numeric>

#include "shoal/tensor/host_matrix.h"

namespace shoal::plan {

double ModelSpec::stored_bytes() const {
  return static_cast<double>(config.weights().all) *
         (types ? stored_bytes_each : static_cast<double>(size_of(stored)));
}

double ModelSpec::least_frozen_bytes() const {
  const double each = !quantized ? 2 : (quantized == DType::int8 ? 34.0 : 18.0) / 32;
  return std::min(stored_bytes(), static_cast<double>(config.weights().all) * each);
}

WeightReader shape_reader(const Model& model, const ModelSpec& spec) {
  std::set<std::string_view> fresh;
  for (const Parameter& parameter : model.parameters().adapters) fresh.insert(parameter.name);
  return [fresh = std::move(fresh), stored = spec.stored, types = spec.types](
             const std::string& name, const Region& region) -> std::optional<HostTensor> {
    if (fresh.contains(name)) return std::nullopt;
    const DType type = types && types->contains(name) ? types->at(name) : stored;
    int64_t multiple = 0;
    for (const Range& run : region.back()) multiple = std::gcd(multiple, std::gcd(run.first, run.count));
    return HostTensor{type_cut_at(type, multiple), shape_of(region)};
  };
}

ModelConfig stage_config(const ModelConfig& config, Range layers) {
  ModelConfig stage = config;
  stage.layers.assign(config.layers.begin() + layers.first, config.layers.begin() + layers.end());
  return stage;
}

double token_bytes_between_stages(const Model& model) {
  int64_t most = 0;
  for (int64_t block = 1; block < std::ssize(model.blocks()); ++block) {
    int64_t shared = 0;
    for (const SharedSite& site : model.parameters().shared) shared += site.crosses(block) ? site.width : 0;
    most = std::max(most, shared);
  }
  return static_cast<double>((model.config().width + most) * sizeof(float));
}

// Measured on the release build, and rounded up.
uint64_t program_bytes(const ModelSpec& spec, const Model& model) {
  const ParameterSet& parameters = model.parameters();
  return 24'000'000 + (spec.has_tokenizer ? 250 * spec.config.vocabulary : 0) +
         3000 * (parameters.base.size() + parameters.adapters.size());
}

}  // namespace shoal::plan
