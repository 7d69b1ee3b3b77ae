#include "shoal/infer/page_pool.h"

namespace shoal {

PagePool::PagePool(int64_t pages, int64_t page_size, int64_t most_idle)
    : capacity_(pages), page_size_(page_size), most_idle_(most_idle) {}

PagePool::Key PagePool::next_key(const PageList& list, std::span<const int32_t> tokens) const {
  const auto page = tokens.subspan(list.published * page_size_, page_size_);
  return {list.prefix, {page.begin(), page.end()}};
}

PageList PagePool::find(int32_t adapter, std::span<const int32_t> tokens) const {
  PageList list{.prefix = -2 - adapter};  // an empty prefix has a negative name
  for (; list.published < std::ssize(tokens) / page_size_; ++list.published) {
    const auto found = index_.find(next_key(list, tokens));
    if (found == index_.end()) break;
    list.pages.push_back(found->second.page);
    list.prefix = found->second.prefix;
  }
  return list;
}

std::optional<PageList> PagePool::acquire(int32_t adapter, std::span<const int32_t> reusable, int64_t length,
                                          int64_t spare) {
  PageList list = find(adapter, reusable);
  int64_t needed = (length + page_size_ - 1) / page_size_;
  for (const int32_t page : list.pages) needed -= pages_[page].holders > 0 ? 1 : 0;
  if (used_ + needed + spare > capacity_) return std::nullopt;
  for (const int32_t page : list.pages) {
    if (pages_[page].holders++ > 0) continue;
    idle_.erase(pages_[page].place);
    ++used_;
  }
  grow(list, length);
  return list;
}

bool PagePool::grow(PageList& list, int64_t length) {
  while (std::ssize(list.pages) * page_size_ < length) {
    if (used_ == capacity_) return false;
    list.pages.push_back(take_page());
    pages_[list.pages.back()].holders = 1;
    ++used_;
  }
  return true;
}

int32_t PagePool::take_page() {
  if (!blank_.empty()) {
    const int32_t page = blank_.back();
    blank_.pop_back();
    return page;
  }
  if (std::ssize(pages_) < capacity_ && std::ssize(idle_) <= most_idle_) {
    pages_.emplace_back();
    return static_cast<int32_t>(pages_.size() - 1);
  }
  const int32_t page = idle_.front();
  idle_.pop_front();
  unindex(page);
  return page;
}

void PagePool::publish(PageList& list, std::span<const int32_t> tokens) {
  for (; list.published < std::ssize(tokens) / page_size_; ++list.published) {
    const int32_t page = list.pages[list.published];
    const auto [entry, is_new] = index_.try_emplace(next_key(list, tokens), Entry{page, ++last_prefix_});
    if (is_new) pages_[page].entry = entry;
    list.prefix = entry->second.prefix;
  }
}

void PagePool::unindex(int32_t page) {
  std::optional<Index::iterator>& entry = pages_[page].entry;
  if (entry) index_.erase(*entry);
  entry.reset();
}

void PagePool::withdraw(const PageList& list) {
  for (const int32_t page : list.pages) unindex(page);
}

void PagePool::release(PageList& list) {
  // From the end, since a page is of no use once one before it has gone.
  for (; !list.pages.empty(); list.pages.pop_back()) {
    const int32_t number = list.pages.back();
    Page& page = pages_[number];
    if (--page.holders > 0) continue;
    --used_;
    if (page.entry) {
      page.place = idle_.insert(idle_.end(), number);
    } else {
      blank_.push_back(number);
    }
  }
  list = {};
}

}  // namespace shoal
