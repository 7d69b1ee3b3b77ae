// Remembers the tokens of short words, which are most of any text.
#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "shoal/text/bpe/merger.h"

namespace shoal::bpe {

// For one thread. It takes 2 MB: a new word replaces the one in its slot.
class WordCache {
 public:
  // A word and its tokens in one cache line.
  struct alignas(64) Entry {
    std::array<TokenId, 8> ids;
    std::array<uint8_t, 8> ends;
    std::array<char, 22> word;
    uint8_t word_size;
    uint8_t count;

    bool holds(std::string_view other) const { return other == std::string_view(word.data(), word_size); }
    // Does nothing if they do not fit.
    void store(std::string_view new_word, std::span<const WordToken> tokens);
  };

  Entry& slot(std::string_view word);

 private:
  std::array<Entry, 1 << 15> entries_{};
};

// Lends a cache to each call of encode, so threads meet at two short locks a call and none a word.
class WordCachePool {
 public:
  std::unique_ptr<WordCache> take();
  void give_back(std::unique_ptr<WordCache> cache);

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<WordCache>> idle_;
};

}  // namespace shoal::bpe
