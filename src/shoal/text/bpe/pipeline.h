// The stages of a loaded tokenizer. A text passes through them in the order they are listed.
#pragma once

#include "shoal/text/bpe/added_matcher.h"
#include "shoal/text/bpe/decoder.h"
#include "shoal/text/bpe/folder.h"
#include "shoal/text/bpe/merger.h"
#include "shoal/text/bpe/normalizer.h"
#include "shoal/text/bpe/pre_tokenizer.h"
#include "shoal/text/bpe/word_cache.h"

namespace shoal::bpe {

// The merger has taken over the vocabulary.
struct Pipeline : Description {
  explicit Pipeline(Description description);

  // Literal ranges need `with_offsets`.
  Encoding encode(std::string_view text, const EncodeOptions& options, bool with_offsets) const;

  // Null if the id is not an added token's.
  const AddedToken* find_added(TokenId id) const;

  AddedMatcher raw_tokens;
  Normalizer normalizer;
  AddedMatcher normalized_tokens;
  PreTokenizer pre_tokenizer;
  mutable WordCachePool caches;
  Merger merger;
  Decoder decoder;

  StringTable token_bytes;
  std::map<std::string, TokenId, std::less<>> added_ids;
};

}  // namespace shoal::bpe
