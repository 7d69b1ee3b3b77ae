// The tables of a BPE model, kept in a few flat arrays so that they load fast.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "shoal/text/tokenizer.h"

namespace shoal::bpe {

constexpr TokenId kNoToken = -1;

// SentencePiece's stand-in for a space.
constexpr std::string_view kSpaceMark = "▁";

// Strings by id. An id that was never set has "".
class StringTable {
 public:
  void set(TokenId id, std::string_view text);
  std::string_view operator[](TokenId id) const {
    return id < 0 || id >= size() ? std::string_view()
                                  : std::string_view(&bytes_[spans_[id].begin], spans_[id].size);
  }
  int32_t size() const { return static_cast<int32_t>(spans_.size()); }

 private:
  struct Span {
    uint32_t begin = 0;
    uint32_t size = 0;
  };
  std::string bytes_;
  std::vector<Span> spans_;
};

struct Merge {
  uint32_t rank = UINT32_MAX;
  TokenId merged = kNoToken;
};

class Vocabulary {
 public:
  // Each is called once, before the tokens or merges that it makes room for are added.
  void reserve_tokens(size_t count);
  void reserve_merges(size_t count);

  // False if the token or the id is taken.
  bool add_token(std::string_view token, TokenId id);
  // Merges come best first. False if a part or the result is not a token.
  bool add_merge(std::string_view left, std::string_view right);

  // kNoToken if there is none.
  TokenId find(std::string_view token) const { return token_slots_[token_slot(token)]; }
  Merge merge(TokenId left, TokenId right) const { return merge_slots_[merge_slot(left, right)].merge; }
  const StringTable& tokens() const { return tokens_; }

  // Whether some merge joins a kSpaceMark to the end of a word.
  bool merges_across_words() const { return merges_across_words_; }

 private:
  struct MergeSlot {
    TokenId left = kNoToken;
    TokenId right = kNoToken;
    Merge merge;
  };

  // Open addressing: the slot that holds the key, or the empty one where it belongs.
  size_t token_slot(std::string_view token) const;
  size_t merge_slot(TokenId left, TokenId right) const;

  StringTable tokens_;
  std::vector<TokenId> token_slots_ = {kNoToken};
  std::vector<MergeSlot> merge_slots_ = std::vector<MergeSlot>(1);
  uint32_t merge_count_ = 0;
  bool merges_across_words_ = false;
};

}  // namespace shoal::bpe
