// The files of a tokenizer, to which tokens may have been added.
#pragma once

#include "shoal/text/bpe/pipeline.h"

namespace shoal::bpe {

// See Tokenizer::saved_files.
std::map<std::string, std::string> saved_files(const Pipeline& pipeline);

}  // namespace shoal::bpe
