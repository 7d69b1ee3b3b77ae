// Scores the records in files.
#pragma once

#include "shoal/score/metric.h"

namespace shoal {

struct ScoreJob {
  std::string metric;              // "tool-use", "exact-match" or "binary"
  std::vector<std::string> files;  // as for --data
  std::string columns;             // "label=y,score=p"; may be empty
  std::string encoding;            // as for --encoding
  score::TextCleaning cleaning;    // for exact-match only
};

// For each file, by its name, the metric's figures by theirs. A folder's files are scored together.
// Throws InputError, naming the file and line, for a malformed record.
Json score_files(const ScoreJob& job, Reporter& reporter);

}  // namespace shoal
