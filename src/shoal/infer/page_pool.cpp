#include "shoal/infer/page_pool.h"

namespace shoal {

int32_t PagePool::find(const PageName& name) const {
  const auto found = index_.find(name);
  return found == index_.end() ? -1 : found->second;
}

int32_t PagePool::take() {
  // Some passed pages stay, for a second question about one long text, but too few to undo a window's saving.
  const bool may_grow = std::ssize(pages_) < capacity_ && std::ssize(kept_) <= most_idle_ &&
                        std::ssize(passed_) <= most_idle_ / 8;
  if (blank_.empty() && !may_grow) withdraw((passed_.empty() ? kept_ : passed_).front());
  if (blank_.empty()) {
    blank_.push_back(static_cast<int32_t>(pages_.size()));
    pages_.emplace_back();
  }
  const int32_t page = blank_.back();
  blank_.pop_back();
  pages_[page] = {.holders = 1};
  ++used_;
  return page;
}

void PagePool::hold(int32_t page) {
  if (pages_[page].holders++ > 0) return;
  idle_list(pages_[page]).erase(pages_[page].place);
  ++used_;
}

void PagePool::release(int32_t page) {
  Page& released = pages_[page];
  if (--released.holders > 0) return;
  --used_;
  if (released.entry) {
    released.place = idle_list(released).insert(idle_list(released).end(), page);
  } else {
    blank_.push_back(page);
  }
}

void PagePool::publish(int32_t page, const PageName& name) {
  const auto [entry, is_new] = index_.try_emplace(name, page);
  if (is_new) pages_[page].entry = entry;
}

void PagePool::withdraw(int32_t page) {
  std::optional<Index::iterator>& entry = pages_[page].entry;
  if (!entry) return;
  index_.erase(*entry);
  entry.reset();
  hold(page);
  release(page);
}

void PagePool::keep(int32_t page) {
  hold(page);
  pages_[page].is_kept = true;
  release(page);
}

}  // namespace shoal
