// A run's metrics.jsonl, and its mirror for TensorBoard.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "shoal/base/reporter.h"
#include "shoal/checkpoints/checkpoint_index.h"
#include "shoal/checkpoints/run_folder.h"
#include "shoal/train/step_record.h"

namespace shoal {

// A held-out prompt and what the model said to it, cut short if they are long.
struct SampleAnswer {
  std::string prompt, target, answer;
  double score = 0;  // the metric's, or else the reward
};

struct ValidationRecord {
  int64_t step = 0;
  double valid_loss = 0;                  // the objective's; under GRPO, minus the reward
  std::optional<double> valid_score;      // by the metric
  std::map<std::string, double> figures;  // as a step's
  std::vector<SampleAnswer> answers;      // to the same few prompts at every validation

  std::optional<Standing> standing() const { return standing_of(valid_loss, valid_score); }
};

// As in metrics.jsonl.
std::string metrics_line(const ValidationRecord& record);

struct Metrics {
  std::vector<StepRecord> steps;
  std::vector<ValidationRecord> validations;
};

// Reads a metrics.jsonl, ignoring a torn last line. Any other bad line is an InputError that names it.
Metrics read_metrics(const Path& path);

class MetricsLog {
 public:
  // Keeps the records up to `resumed_step` and drops the later ones, atomically; 0 starts afresh. Damaged
  // lines are dropped with a warning: they never stop a resume.
  MetricsLog(FileSystem& files, Reporter& reporter, const RunPaths& run, int64_t resumed_step);

  // The record is in the file when these return. A second validation of one step is not written.
  void append(const StepRecord& record);
  void append(const ValidationRecord& record);

  // Call before saving a checkpoint, so that a power cut cannot leave one that is ahead of its metrics.
  void sync();

 private:
  std::unique_ptr<WritableFile> lines_;
  std::unique_ptr<WritableFile> events_;
  int64_t last_validated_step_ = -1;
};

}  // namespace shoal
