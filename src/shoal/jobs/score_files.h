// Scores the records in files.
#pragma once

#include "shoal/score/metric.h"

namespace shoal {

struct ScoreJob {
  std::string metric;              // "tool-use", "exact-match", "number" or "binary"
  std::vector<std::string> files;  // as for --data
  std::string columns;             // "label=y,score=p"; may be empty
  std::string encoding;            // as for --encoding
  score::TextCleaning cleaning;    // for exact-match only
  int64_t wrong_rows = 5;          // how many to list
};

// For each file, by its name, the metric's figures by theirs, with those of score/labels.h and the first
// `wrong` rows. A folder's files are scored together. Throws InputError, naming the file and line, for a
// malformed record.
Json score_files(const ScoreJob& job, Reporter& reporter);

}  // namespace shoal
