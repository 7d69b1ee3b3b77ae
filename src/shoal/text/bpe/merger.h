// Byte-pair encoding of one word: tokenizer.json's "model".
#pragma once

#include <array>
#include <span>
#include <vector>

#include "shoal/text/bpe/setting.h"
#include "shoal/text/bpe/vocabulary.h"

namespace shoal::bpe {

struct WordToken {
  TokenId id;
  uint32_t end;  // in the word's bytes
};

class Merger {
 public:
  // Buffers that one thread reuses from word to word.
  struct Scratch {
    struct Links {
      uint32_t previous;
      uint32_t next;
    };
    std::vector<WordToken> tokens;
    std::vector<Links> links;
    std::vector<uint64_t> queue;
  };

  Merger(Vocabulary vocabulary, const Setting& model, bool byte_level);

  const Vocabulary& vocabulary() const { return vocabulary_; }

  // The size of a first part of the word that can be merged alone with the same result. SentencePiece
  // tokenizers take a whole text as one word; its parts are short enough to cache.
  size_t independent_prefix(std::string_view word) const;

  // Takes n log n time. The result lives in `scratch`.
  std::span<const WordToken> merge(std::string_view word, Scratch& scratch) const;

 private:
  void split_bytes(std::string_view word, std::vector<WordToken>& tokens) const;
  void split_characters(std::string_view word, std::vector<WordToken>& tokens) const;
  void add_unknown(size_t end, std::vector<WordToken>& tokens) const;
  void apply_merges_to_few(std::vector<WordToken>& tokens) const;
  void apply_merges(Scratch& scratch) const;

  Vocabulary vocabulary_;
  std::array<TokenId, 256> byte_tokens_{};  // "Ġ" or "<0x20>" for 32
  TokenId unknown_ = kNoToken;
  bool byte_level_;
  bool fuse_unknown_;
  bool ignore_merges_;
  bool cuts_at_space_marks_;
};

}  // namespace shoal::bpe
