#include "shoal/api/training/run_data.h"

#include "shoal/api/data_options.h"

namespace shoal {
namespace {

// Above this, a run with a given number of steps checks its rows without tokenising them all first.
constexpr uint64_t kMostBytesScannedInFull = 32 << 20;

Dataset open_training_data(const Recipe& recipe, const ModelDescription& description, Reporter& reporter,
                           const std::atomic<bool>& stop) {
  DataContext context = data_context_for(recipe, description, reporter);
  context.stop = &stop;
  Dataset data = Dataset::for_training(data_options_for(recipe, description.config, reporter), context);
  if (data.is_stream() && !recipe.steps && recipe.data_rows)
    fail_input("the data has no known length; give a number of steps");
  if (data.is_stream() && !recipe.steps) fail_input("standard input has no known length; add --steps N");
  return data;
}

}  // namespace

RunData::RunData(const Recipe& recipe, const ModelDescription& description, const RunPaths& run,
                 const std::optional<RunInputs>& first, Reporter& reporter, const std::atomic<bool>& stop)
    : run_(run),
      first_(first),
      stop_(stop),
      training_(open_training_data(recipe, description, reporter, stop)) {}

std::optional<DataScan> RunData::scan(Recipe& recipe, std::string_view /*position*/) {
  recipe.seq_len = training_.seq_len();
  if (first_ && (first_->scan.counted || recipe.steps)) {
    DataScan scan = first_->scan;
    scan.fingerprint = training_.fingerprint();
    return stop_ ? std::nullopt : std::optional(scan);
  }
  return training_.scan(recipe.steps && training_.bytes() > kMostBytesScannedInFull ? ScanDepth::check
                                                                                    : ScanDepth::count);
}

std::optional<Dataset> RunData::validation(FileSystem& files, RunInputs& inputs) const {
  std::optional<Dataset> validation = training_.validation(files, run_.root / "valid.jsonl");
  if (stop_) return validation;
  // Scanned now, so that a broken row stops the run at its start and not an hour in.
  const std::optional<DataScan> scan = validation ? validation->scan() : DataScan{};
  if (scan) inputs.validation = scan->fingerprint;
  if (first_) inputs.check_same_as(*first_, run_);
  return validation;
}

}  // namespace shoal
