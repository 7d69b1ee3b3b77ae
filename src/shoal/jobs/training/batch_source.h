// Where a run's batches come from.
#pragma once

#include "shoal/data/dataset.h"
#include "shoal/jobs/judging/judges.h"

namespace shoal {

// A source is made at a position that one of its batches gave, and then repeats the batches that followed it.
// It may use the model: next() is called between steps, and what it runs sees the last step's update.
class BatchSource {
 public:
  virtual ~BatchSource() = default;

  // Whole groups of examples. Nothing if the run is stopped or the source has run dry. The run is saved if
  // this throws Error.
  virtual std::optional<DataBatch> next() = 0;

  // Warns of what has been left out so far and not warned of. Is called after the first step and at the end.
  virtual void warn_of_losses() {}
};

// `is_counted` if a scan has already warned of what the data loses.
std::unique_ptr<BatchSource> dataset_batches(const Dataset& data, int64_t batch_size,
                                             std::string_view position, bool is_counted);

// What the judges' objective makes of those rows: pairs with the reference's log-probabilities, or rollouts
// of prompts with their advantages. `step` is the last one done.
std::unique_ptr<BatchSource> objective_batches(std::unique_ptr<BatchSource> rows, Judges& judges,
                                               int64_t step, Reporter& reporter);

}  // namespace shoal
