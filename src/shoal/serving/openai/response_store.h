// The responses that later requests may go on from. They are kept in memory only.
#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>

namespace shoal::serving {

// Both are the text of JSON.
struct StoredResponse {
  std::string response;
  std::string input;  // the items of the whole conversation before it
};

// Usable from many threads at once. Those that were used longest ago make way. A caller finds only its own.
class ResponseStore {
 public:
  explicit ResponseStore(uint64_t size) : size_(size) {}

  // One that would take over half of the store is not kept.
  void put(const std::string& caller, const std::string& id, StoredResponse response);
  // Null if it is not there.
  std::shared_ptr<const StoredResponse> find(const std::string& caller, const std::string& id);
  bool erase(const std::string& caller, const std::string& id);

 private:
  using Key = std::pair<std::string, std::string>;
  using Entries = std::list<std::pair<Key, std::shared_ptr<const StoredResponse>>>;

  void remove(Entries::iterator entry);

  uint64_t size_;
  std::mutex mutex_;
  uint64_t used_ = 0;
  Entries entries_;  // by their last use
  std::map<Key, Entries::iterator> places_;
};

}  // namespace shoal::serving
