#include "shoal/data/pipeline/batcher.h"

#include "shoal/base/error.h"

namespace shoal {

Batcher::Batcher(const Corpus& corpus, size_t batch_size, std::string_view position, Reporter& reporter,
                 const std::atomic<bool>& stop)
    : corpus_(&corpus), batch_size_(batch_size) {
  const size_t count = corpus.sources.size();
  const std::vector<SourcePosition> positions =
      position.empty() ? std::vector<SourcePosition>(count) : positions_from_json(position);
  if (positions.size() != count) {
    fail_input("this run mixed {} sources of data, and {} are given", positions.size(), count);
  }
  for (size_t i = 0; i < count; ++i) {
    if (positions[i].start.record.address.file >= corpus.sources[i].files.size()) {
      fail_input("{} has fewer files than when this run stopped", corpus.sources[i].name);
    }
    sources_.emplace_back(SourcePass{&corpus, i, &reporter, &stop}, positions[i]);
  }
}

std::optional<DataBatch> Batcher::next() {
  DataBatch batch;
  while (batch.examples.size() < batch_size_) {
    Shuffler& source = most_owed();
    if (std::optional<Example> example = source.next()) {
      batch.examples.push_back(std::move(*example));
    } else if (source.exhausted() || (sources_.size() == 1 && !batch.examples.empty())) {
      break;  // in a mix each source goes round by itself, so batches stay full
    }
  }
  if (batch.examples.empty()) return std::nullopt;

  std::vector<SourcePosition> positions;
  positions.reserve(sources_.size());
  for (const Shuffler& source : sources_) positions.push_back(source.position());
  batch.position = positions_to_json(positions);
  return batch;
}

std::vector<DataCounts> Batcher::counts() const {
  std::vector<DataCounts> counts;
  counts.reserve(sources_.size());
  for (const Shuffler& source : sources_) counts.push_back(source.counts());
  return counts;
}

// Sainte-Laguë's rule keeps every stretch of the stream close to the weights, with no state but the counts.
Shuffler& Batcher::most_owed() {
  const auto due = [&](size_t i) {
    return (static_cast<double>(sources_[i].position().drawn) + 0.5) / corpus_->sources[i].weight;
  };
  size_t best = 0;
  for (size_t i = 1; i < sources_.size(); ++i) {
    if (due(i) < due(best)) best = i;
  }
  return sources_[best];
}

}  // namespace shoal
