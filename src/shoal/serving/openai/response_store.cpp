#include "shoal/serving/openai/response_store.h"

namespace shoal::serving {
namespace {

uint64_t stored_bytes(const StoredResponse& stored) {
  constexpr uint64_t kEntryBytes = 512;
  return kEntryBytes + stored.response.capacity() + stored.input.capacity();
}

}  // namespace

void ResponseStore::put(const std::string& caller, const std::string& id, StoredResponse response) {
  response.response.shrink_to_fit();
  response.input.shrink_to_fit();
  const uint64_t bytes = stored_bytes(response);
  if (bytes > size_ / 2) return;
  const std::scoped_lock lock(mutex_);
  while (used_ + bytes > size_) remove(entries_.begin());
  entries_.emplace_back(Key{caller, id}, std::make_shared<const StoredResponse>(std::move(response)));
  places_[{caller, id}] = std::prev(entries_.end());
  used_ += stored_bytes(*entries_.back().second);
}

std::shared_ptr<const StoredResponse> ResponseStore::find(const std::string& caller, const std::string& id) {
  const std::scoped_lock lock(mutex_);
  const auto place = places_.find({caller, id});
  if (place == places_.end()) return nullptr;
  entries_.splice(entries_.end(), entries_, place->second);
  return place->second->second;
}

bool ResponseStore::erase(const std::string& caller, const std::string& id) {
  const std::scoped_lock lock(mutex_);
  const auto place = places_.find({caller, id});
  if (place == places_.end()) return false;
  remove(place->second);
  return true;
}

void ResponseStore::remove(Entries::iterator entry) {
  used_ -= stored_bytes(*entry->second);
  places_.erase(entry->first);
  entries_.erase(entry);
}

}  // namespace shoal::serving
