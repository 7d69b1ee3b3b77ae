// Who holds each page of one group of the KV cache, and the prefix cache: the pages that can be found again.
#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <vector>

namespace shoal {

// A digest of all that decides a full page's contents.
using PageName = std::array<unsigned char, 32>;

// A page that has a name and no holder is idle: it stays to be found until its room is needed.
class PagePool {
 public:
  // See SchedulerOptions::idle_tokens.
  PagePool(int64_t pages, int64_t most_idle) : capacity_(pages), most_idle_(most_idle) {}

  int64_t used() const { return used_; }
  int64_t free() const { return capacity_ - used_; }
  int32_t holders(int32_t page) const { return pages_[page].holders; }
  // -1 if no page has that name.
  int32_t find(const PageName& name) const;

  // Holds a page that nobody else does. One must be free.
  int32_t take();
  void hold(int32_t page);
  void release(int32_t page);

  // Names a page, unless another has that name. It must be computed before anyone who finds it reads it.
  void publish(int32_t page, const PageName& name);
  // Nobody will find the page again.
  void withdraw(int32_t page);
  // Idle pages that were never kept make way first, and then those kept longest ago.
  void keep(int32_t page);

 private:
  using Index = std::map<PageName, int32_t>;
  struct Page {
    int32_t holders = 0;
    bool is_kept = false;
    std::optional<Index::iterator> entry;
    std::list<int32_t>::iterator place;  // in kept_ or passed_, if it is idle
  };

  std::list<int32_t>& idle_list(const Page& page) { return page.is_kept ? kept_ : passed_; }

  int64_t capacity_;
  int64_t most_idle_;
  int64_t used_ = 0;
  std::vector<Page> pages_;  // those that have ever been used
  std::vector<int32_t> blank_;
  std::list<int32_t> kept_, passed_;
  Index index_;
};

}  // namespace shoal
