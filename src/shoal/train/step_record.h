// The figures of one optimiser step.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace shoal {

// A value that is not finite is written as null and read back as NaN.
struct StepRecord {
  int64_t step = 0;
  double loss = 0;
  std::optional<double> aux_loss;
  double lr = 0;
  double grad_norm = 0;
  int64_t tokens = 0;
  int64_t targets = 0;
  double seconds = 0;
  bool skipped = false;                          // the update was not finite, and was not applied
  std::vector<std::vector<double>> expert_load;  // for each layer, each expert's share; empty if dense
  std::map<std::string, double> losses;          // the caller's auxiliary ones, before their weights
  int64_t computed_tokens = 0;                   // of `tokens`, those that went through the model
  std::map<std::string, double> figures;         // the objective's, such as `margin` and `reward`
};

// As in metrics.jsonl.
std::string metrics_line(const StepRecord& record);

}  // namespace shoal
