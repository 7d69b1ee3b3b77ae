#include "shoal/export/storage.h"

#include "shoal/loading/run_start.h"

namespace shoal {
namespace {

// The rows that an adapter has of its own, and those by which its tables have grown.
std::map<std::string, std::set<int64_t>> rows_of_new_tokens(const Model& model, const Adapter& adapter) {
  std::map<std::string, std::set<int64_t>> rows;
  for (const LinearSite& table : model.parameters().tables) {
    if (table.weight != &model.token_table() && table.weight != &model.head()) continue;
    std::set<int64_t>& own = rows[table.weight->name];
    for (int64_t row = model.config().tables_as_stored().vocabulary; row < model.config().vocabulary; ++row)
      own.insert(row);
    if (const auto layer = adapter.layers.find(table.path); layer != adapter.layers.end())
      own.insert(layer->second.tokens.begin(), layer->second.tokens.end());
  }
  return rows;
}

Tune tune_of_export(const ExportedModel& model, Reporter& reporter) {
  const ModelSource& source = model.source;
  const std::optional<double> recorded = recorded_change(source.weights.metadata);
  if (model.adapter) {
    return {[&model](const std::string& name) { return model.unmerged(name); }, recorded,
            rows_of_new_tokens(model.model, *model.adapter)};
  }
  if (source.run.empty() || recorded.value_or(0) > 0) return {.change = recorded};
  return tune_of_run({source.run}, true, reporter);
}

}  // namespace

EarlierWeights weights_before_tune(const ExportedModel& model) {
  Reporter silent;
  if (model.adapter) return tune_of_export(model, silent).before;
  return model.source.run.empty() ? nullptr : tune_of_run({model.source.run}, false, silent).before;
}

Rounding choose_export_storage(const ExportedModel& model, std::span<const StorageType> types,
                               const ExportReader& read, Reporter& reporter) {
  return choose_storage(
      specs_of(model.weights), [&](const TensorSpec& spec) { return read(spec.name); },
      tune_of_export(model, reporter), types);
}

}  // namespace shoal
