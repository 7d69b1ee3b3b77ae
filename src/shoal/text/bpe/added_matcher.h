// Finds added tokens in a text.
#pragma once

#include <array>
#include <functional>
#include <unordered_map>
#include <vector>

#include "shoal/text/bpe/piece.h"
#include "shoal/text/tokenizer.h"

namespace shoal::bpe {

// The parts of the input in which special tokens stay text.
class LiteralRanges {
 public:
  explicit LiteralRanges(const EncodeOptions& options);
  bool hold_back(const AddedToken& token) const;
  // Whether the piece's bytes [begin, end) came from one of the ranges, even in part.
  bool touch(const Piece& piece, size_t begin, size_t end) const;

 private:
  std::vector<ByteRange> ranges_;  // sorted by begin; each end is the largest so far
  std::optional<std::span<const TokenId>> tokens_;
};

class AddedMatcher {
 public:
  // Called with a token's id and the text it stands for, or with no id and the text between tokens.
  using Sink = std::function<void(std::optional<TokenId>, const Piece&)>;

  void add(std::string_view text, const AddedToken& token);

  // Whether a token holds a space, or swallows those after it.
  bool reaches_over_spaces() const { return reaches_over_spaces_; }

  // The leftmost token wins, and of those the longest.
  void split(const Piece& piece, const LiteralRanges& literal, const Sink& sink) const;

 private:
  struct Match {
    const AddedToken* token = nullptr;
    size_t end = 0;
  };
  Match longest_at(const Piece& piece, size_t begin, const LiteralRanges& literal) const;

  bool reaches_over_spaces_ = false;
  // A trie whose root is node 0.
  std::array<bool, 256> starts_token_{};
  std::unordered_map<uint64_t, uint32_t> children_;  // by node * 256 + byte
  std::unordered_map<uint32_t, AddedToken> tokens_;  // by the node where they end
};

}  // namespace shoal::bpe
