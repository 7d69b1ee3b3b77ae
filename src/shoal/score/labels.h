// The figures of a classifier, for answers that turn out to be labels.
#pragma once

#include <map>
#include <string>

#include "shoal/base/json_fwd.h"
#include "shoal/score/metric.h"

namespace shoal::score {

class LabelTally {
 public:
  void add(const Verdict& verdict);

  // `macro_f1`; `classes`, with each one's precision, recall, f1 and support; and `confusion`, by target and
  // then by answer, with a last column for those that are no label. An empty object unless the targets are a
  // few short texts that repeat.
  Json result() const;

 private:
  std::map<std::string, std::map<std::string, int64_t>> counts_;  // by target, then by answer
  int64_t examples_ = 0;
  bool is_free_text_ = false;
};

}  // namespace shoal::score
