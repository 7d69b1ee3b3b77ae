// A run's training and validation data: opening it, scanning it, and holding a resume to it.
#pragma once

#include <atomic>
#include <optional>
#include <string_view>

#include "shoal/data/dataset.h"
#include "shoal/jobs/training/run_inputs.h"
#include "shoal/loading/model_description.h"

namespace shoal {

class RunData {
 public:
  // Finds the files and reads no rows. `first` is what the run began with, if it has begun.
  RunData(const Recipe& recipe, const ModelDescription& description, const RunPaths& run,
          const std::optional<RunInputs>& first, Reporter& reporter, const std::atomic<bool>& stop);

  // Reads the data as far as the run needs, and settles the recipe's seq_len. `position` is the checkpoint's,
  // or empty. Nothing if stopped.
  std::optional<DataScan> scan(Recipe& recipe, std::string_view position);

  // Both are for after scan().
  const Dataset& training() const { return training_; }
  // Writes the rows that are held out, and notes the validation data's fingerprint in `inputs`.
  std::optional<Dataset> validation(FileSystem& files, RunInputs& inputs) const;

 private:
  std::optional<DataScan> scan_to_resume(const Recipe& recipe, std::string_view position) const;
  // For a run that began when rows were read in another way. Throws InputError unless its own read as they
  // did.
  std::optional<DataScan> scan_and_compare(std::string_view position) const;
  [[noreturn]] void refuse_other_reading(std::string_view change) const;
  ScanDepth depth_for(const Recipe& recipe) const;

  const RunPaths& run_;
  const std::optional<RunInputs>& first_;
  const std::atomic<bool>& stop_;
  Dataset training_;
  std::optional<Dataset> given_validation_;
  uint64_t validation_fingerprint_ = 0;
};

}  // namespace shoal
