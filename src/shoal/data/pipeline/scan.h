// Whole passes over a corpus before training.
#pragma once

#include <cstdint>
#include <functional>

#include "shoal/data/dataset.h"
#include "shoal/data/pipeline/corpus.h"

namespace shoal {

// Of the files as stored; 0 for a stream.
uint64_t stored_bytes(const Corpus& corpus);

// What a scan does about rows that are dropped as too long.
enum class LongRows : uint8_t { warn, refuse_most };

// These throw PassStopped once the stop flag is set.
uint64_t fingerprint_corpus(const Corpus& corpus, const std::atomic<bool>* stop);
DataScan scan_corpus(const Corpus& corpus, ScanDepth depth, LongRows long_rows);
// Shows every example, in file order, to `visit`. Reads streams too.
DataCounts count_corpus(const Corpus& corpus, const std::function<void(const Example&)>& visit);

// Warns of the examples that were truncated, dropped, skipped or left out.
void warn_of_losses(const SourcePass& pass, const DataCounts& counts, std::string_view name);

}  // namespace shoal
