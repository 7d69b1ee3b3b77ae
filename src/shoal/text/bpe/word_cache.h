// Remembers the tokens of short words, which are most of any text.
#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "shoal/base/hash.h"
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
    void store(std::string_view new_word, std::span<const WordToken> tokens) {
      if (new_word.size() > word.size() || tokens.size() > ids.size()) return;
      word_size = static_cast<uint8_t>(new_word.copy(word.data(), word.size()));
      count = static_cast<uint8_t>(tokens.size());
      for (size_t i = 0; i < tokens.size(); ++i) {
        ids[i] = tokens[i].id;
        ends[i] = static_cast<uint8_t>(tokens[i].end);
      }
    }
  };

  Entry& slot(std::string_view word) { return entries_[checksum(word) % entries_.size()]; }

 private:
  std::array<Entry, 1 << 15> entries_{};
};

// Lends a cache to each call of encode, so threads meet at two short locks a call and none a word.
class WordCachePool {
 public:
  std::unique_ptr<WordCache> take() {
    std::unique_lock lock(mutex_);
    if (idle_.empty()) {
      lock.unlock();
      return std::make_unique<WordCache>();
    }
    std::unique_ptr<WordCache> cache = std::move(idle_.back());
    idle_.pop_back();
    return cache;
  }

  void give_back(std::unique_ptr<WordCache> cache) {
    constexpr size_t kMaxIdle = 32;
    const std::scoped_lock lock(mutex_);
    if (idle_.size() < kMaxIdle) idle_.push_back(std::move(cache));
  }

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<WordCache>> idle_;
};

}  // namespace shoal::bpe
