#include "shoal/export/storage.h"

#include "shoal/loading/saved_model.h"

namespace shoal {
namespace {

Tune tune_of_export(const ExportedModel& model, Reporter& reporter) {
  const ModelSource& source = model.source;
  const std::optional<double> recorded = recorded_change(source.weights.metadata);
  if (model.adapter) return {[&model](const std::string& name) { return model.unmerged(name); }, recorded};
  if (source.run.empty() || recorded.value_or(0) > 0) return {.change = recorded};
  return tune_of_run({source.run}, true, reporter);
}

}  // namespace

Rounding choose_export_storage(const ExportedModel& model, std::span<const StorageType> types,
                               const ExportReader& read, Reporter& reporter) {
  return choose_storage(
      specs_of(model.weights), [&](const TensorSpec& spec) { return read(spec.name); },
      tune_of_export(model, reporter), types);
}

}  // namespace shoal
