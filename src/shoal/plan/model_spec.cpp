#include "shoal/plan/model_spec.h"

namespace shoal::plan {

WeightReader shape_reader(const Model& model, DType stored) {
  std::set<std::string_view> fresh;
  for (const Parameter& parameter : model.parameters().adapters) fresh.insert(parameter.name);
  return [fresh = std::move(fresh), stored](const std::string& name, const Region& region) {
    return fresh.contains(name) ? std::nullopt : std::optional(HostTensor{stored, shape_of(region)});
  };
}

// Measured on the release build, and rounded up.
uint64_t program_bytes(const ModelSpec& spec, const Model& model) {
  const ParameterSet& parameters = model.parameters();
  return 24'000'000 + (spec.has_tokenizer ? 250 * spec.config.vocabulary : 0) +
         3000 * (parameters.base.size() + parameters.adapters.size());
}

}  // namespace shoal::plan
