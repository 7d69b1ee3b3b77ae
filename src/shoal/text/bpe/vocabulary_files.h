// Reads the large parts of a tokenizer's files. Errors are InputErrors that name the file and the entry.
#pragma once

#include "shoal/text/bpe/setting.h"
#include "shoal/text/bpe/vocabulary.h"

namespace shoal::bpe {

// Fills an empty vocabulary from a tokenizer.json, and returns the rest of that file.
Setting read_tokenizer_json(const Path& path, Vocabulary& vocabulary);

Vocabulary read_vocab_and_merges(const Path& vocab_json, const Path& merges_txt);

}  // namespace shoal::bpe
