#include "shoal/text/bpe/word_cache.h"

#include "shoal/base/hash.h"

namespace shoal::bpe {

void WordCache::Entry::store(std::string_view new_word, std::span<const WordToken> tokens) {
  if (new_word.size() > word.size() || tokens.size() > ids.size()) return;
  word_size = static_cast<uint8_t>(new_word.copy(word.data(), word.size()));
  count = static_cast<uint8_t>(tokens.size());
  for (size_t i = 0; i < tokens.size(); ++i) {
    ids[i] = tokens[i].id;
    ends[i] = static_cast<uint8_t>(tokens[i].end);
  }
}

WordCache::Entry& WordCache::slot(std::string_view word) {
  return entries_[checksum(word) % entries_.size()];
}

std::unique_ptr<WordCache> WordCachePool::take() {
  std::unique_lock lock(mutex_);
  if (idle_.empty()) {
    lock.unlock();
    return std::make_unique<WordCache>();
  }
  std::unique_ptr<WordCache> cache = std::move(idle_.back());
  idle_.pop_back();
  return cache;
}

void WordCachePool::give_back(std::unique_ptr<WordCache> cache) {
  constexpr size_t kMaxIdle = 32;
  const std::scoped_lock lock(mutex_);
  if (idle_.size() < kMaxIdle) idle_.push_back(std::move(cache));
}

}  // namespace shoal::bpe
