// Who holds each page of the KV cache, and which pages can be found again by the tokens in them.
#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <vector>

namespace shoal {

// One sequence's pages, in order.
struct PageList {
  std::vector<int32_t> pages;
  int64_t published = 0;  // how many of them are full and indexed
  int64_t prefix = 0;     // names the adapter and all the tokens in those
};

class PagePool {
 public:
  // See SchedulerOptions::idle_tokens.
  PagePool(int64_t pages, int64_t page_size, int64_t most_idle);

  int64_t used() const { return used_; }

  // How many of the first whole pages of `tokens` are here already.
  int64_t known_pages(int32_t adapter, std::span<const int32_t> tokens) const {
    return find(adapter, tokens).published;
  }
  // Pages for `length` tokens, starting with all that already hold whole pages of `reusable`. Nothing, and no
  // change, unless `spare` pages would still be free.
  std::optional<PageList> acquire(int32_t adapter, std::span<const int32_t> reusable, int64_t length,
                                  int64_t spare);
  // Makes room for `length` tokens, or says that there is none.
  bool grow(PageList& list, int64_t length);
  // Lets others find the list's whole pages of `tokens`, which must be computed before those others read
  // them.
  void publish(PageList& list, std::span<const int32_t> tokens);
  // Nobody else will find these pages: their contents are in doubt.
  void withdraw(const PageList& list);
  // Published pages stay to be found until their room is needed, the longest unused going first.
  void release(PageList& list);

 private:
  // Compared in full, so there are no collisions. A prefix's name is never given to another.
  using Key = std::pair<int64_t, std::vector<int32_t>>;
  struct Entry {
    int32_t page;
    int64_t prefix;
  };
  using Index = std::map<Key, Entry>;
  struct Page {
    int32_t holders = 0;
    std::optional<Index::iterator> entry;
    std::list<int32_t>::iterator place;  // in idle_, if it has an entry and no holder
  };

  Key next_key(const PageList& list, std::span<const int32_t> tokens) const;
  PageList find(int32_t adapter, std::span<const int32_t> tokens) const;
  int32_t take_page();
  void unindex(int32_t page);

  int64_t capacity_;
  int64_t page_size_;
  int64_t most_idle_;
  int64_t used_ = 0;
  int64_t last_prefix_ = 0;
  std::vector<Page> pages_;  // those that have ever been used
  std::vector<int32_t> blank_;
  std::list<int32_t> idle_;
  Index index_;
};

}  // namespace shoal
