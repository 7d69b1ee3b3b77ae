// The examples of each optimiser step, from one source or a weighted mix.
#pragma once

#include <atomic>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "shoal/data/dataset.h"
#include "shoal/data/pipeline/shuffler.h"

namespace shoal {

std::string positions_to_json(const std::vector<SourcePosition>& positions);
// Throws InputError if the text is not from positions_to_json().
std::vector<SourcePosition> positions_from_json(std::string_view text);

class Batcher {
 public:
  // Reads nothing yet. An empty position is the start.
  Batcher(const Corpus& corpus, size_t batch_size, std::string_view position, Reporter& reporter,
          const std::atomic<bool>& stop);

  // Nothing once a stream is exhausted.
  std::optional<DataBatch> next();

  // Shuffler::counts() of each source.
  std::vector<DataCounts> counts() const;

 private:
  Shuffler& most_owed();

  const Corpus* corpus_;
  size_t batch_size_;
  std::deque<Shuffler> sources_;
};

}  // namespace shoal
