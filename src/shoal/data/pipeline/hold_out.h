// Which rows --valid-fraction takes from training.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "shoal/data/pipeline/corpus.h"
#include "shoal/data/pipeline/record_feed.h"

namespace shoal {

// The choice depends only on the seed and on where in which file a record is. One row is drawn from every
// run of 1 / fraction rows, so a file gives its share to within one row.
bool is_held_out(const SourcePass& pass, const FedRecord& row);

struct SplitText {
  std::string kept;
  std::vector<std::string_view> held_out;
};

// Plain text has no rows, so passages of whole lines are drawn from each chunk in the same way.
SplitText split_plain_text(const SourcePass& pass, const FedRecord& chunk, std::string_view text);

// Throws InputError if nothing is held out.
void write_held_out(const Corpus& corpus, FileSystem& files, const Path& path);

}  // namespace shoal
