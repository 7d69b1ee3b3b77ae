#include "shoal/infer/sequence_state.h"

#include <openssl/sha.h>

#include <algorithm>
#include <utility>

#include "shoal/comm/wire.h"
#include "shoal/infer/options.h"

namespace shoal {
namespace {

constexpr int64_t kIdleStates = 16;

// Clients share the cache, so none may be able to make one prompt pass for another.
PageName digest_of(std::string_view bytes) {
  PageName name;
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), name.data());
  return name;
}

}  // namespace

SequenceState::SequenceState(uint64_t weight_version, int32_t adapter, bool has_long_rope,
                             std::string_view salt)
    : names{digest_of(WireWriter().put(weight_version).put(adapter).put(has_long_rope).take().append(salt))} {
}

CacheManager::CacheManager(KvLayout layout, int64_t idle_tokens) : layout_(std::move(layout)) {
  for (size_t group = 0; group < layout_.groups.size(); ++group) {
    const int64_t pages = layout_.groups[group].pages;
    const bool is_recurrent = layout_.groups[group].is_recurrent;
    pools_.emplace_back(pages,
                        std::min(idle_tokens / layout_.page_size, is_recurrent ? kIdleStates : INT64_MAX));
    if (!is_recurrent && pages < layout_.pages_for(layout_.tokens))
      longest_step_ = std::min(longest_step_, (pages - 2 * layout_.window_pages(group)) * layout_.page_size);
  }
}

int64_t CacheManager::used_pages() const {
  int64_t used = 0;
  for (const PagePool& pool : pools_) used += pool.used();
  return used;
}

const PageName& CacheManager::name_of(SequenceState& state, std::span<const int32_t> tokens,
                                      int64_t page) const {
  while (std::ssize(state.names) <= page + 1) {
    const auto own = tokens.subspan((state.names.size() - 1) * layout_.page_size, layout_.page_size);
    std::string bytes(state.names.back().begin(), state.names.back().end());
    state.names.push_back(
        digest_of(bytes.append(reinterpret_cast<const char*>(own.data()), own.size_bytes())));
  }
  return state.names[page + 1];
}

// The state's own page, or else the prefix cache's. One that `tokens` end in will be written, so is not
// shared.
int32_t CacheManager::find(SequenceState& state, std::span<const int32_t> tokens, size_t group,
                           int64_t page) const {
  const bool is_whole = (page + 1) * layout_.page_size <= std::ssize(tokens);
  const int32_t own = page * layout_.page_size < state.length ? state.pages[group][page] : -1;
  if (!is_whole && layout_.groups[group].is_recurrent && std::ssize(tokens) != state.length) return -1;
  if (own >= 0) return is_whole || pools_[group].holders(own) == 1 ? own : -1;
  return is_whole ? pools_[group].find(name_of(state, tokens, page)) : -1;
}

int64_t CacheManager::resumable(SequenceState& state, std::span<const int32_t> tokens) const {
  int64_t longest = 0;
  std::vector<int64_t> last_gaps(pools_.size(), -1);
  for (int64_t page = 0; page < layout_.pages_for(std::ssize(tokens)); ++page) {
    const int64_t end = std::min((page + 1) * layout_.page_size, std::ssize(tokens));
    bool has_all = true;
    for (size_t group = 0; group < pools_.size(); ++group) {
      if (find(state, tokens, group, page) < 0) last_gaps[group] = page;
      if (last_gaps[group] >= 0 && layout_.groups[group].window == 0) return longest;
      has_all = has_all && last_gaps[group] < layout_.first_page(group, end);
    }
    if (has_all) longest = end;
  }
  return longest;
}

void CacheManager::cut_back(SequenceState& state, std::span<const int32_t> tokens) {
  for (const int32_t page : std::exchange(state.guessed_states, {})) {
    pools_.back().release(page);
    --guessed_states_;
    --state.length;
  }
  const int64_t length = resumable(state, tokens);
  const int64_t pages = layout_.pages_for(length);
  state.pages.resize(pools_.size());
  for (size_t group = 0; group < pools_.size(); ++group) {
    std::vector<int32_t>& table = state.pages[group];
    // From the end, since a page is of no use once one before it has gone.
    for (int64_t page = std::ssize(table) - 1; page >= pages; --page) give_back(state, group, page, true);
    table.resize(pages, -1);
    for (int64_t page = layout_.first_page(group, length); page < pages; ++page) {
      if (table[page] < 0) pools_[group].hold(table[page] = find(state, tokens, group, page));
    }
    if (length % layout_.page_size != 0) pools_[group].withdraw(table.back());
  }
  state.length = length;
  state.published = std::min(state.published, length / layout_.page_size);
  state.names.resize(std::min<size_t>(state.names.size(), length / layout_.page_size + 1));
}

void CacheManager::snapshot(SequenceState& state, std::span<const int32_t> tokens) {
  for (; state.published < std::min(state.length, std::ssize(tokens)) / layout_.page_size;
       ++state.published) {
    for (size_t group = 0; group < pools_.size(); ++group) {
      const int32_t page = state.pages[group][state.published];
      if (page >= 0) pools_[group].publish(page, name_of(state, tokens, state.published));
    }
  }
}

void CacheManager::withdraw(const SequenceState& state) {
  for (const PageName& name : state.names) {
    for (PagePool& pool : pools_) {
      if (const int32_t page = pool.find(name); page >= 0) pool.withdraw(page);
    }
  }
}

bool CacheManager::start(SequenceState& state, std::span<const int32_t> reusable, int64_t total, int64_t step,
                         int64_t spare) {
  // Full attention may still know a prefix whose window has gone: the next such prompt should find both.
  int64_t known = 0;
  while (known < std::ssize(reusable) / layout_.page_size && find(state, reusable, 0, known) >= 0) ++known;
  cut_back(state, reusable);
  state.forks = {std::max(known * layout_.page_size, state.length), total};
  for (size_t group = 0; group < pools_.size(); ++group) {
    int64_t needed = layout_.pages_for(total) - std::ssize(state.pages[group]);
    if (layout_.groups[group].window > 0)
      needed = std::min(needed, layout_.window_pages(group) +
                                    (layout_.groups[group].is_recurrent ? 0 : layout_.pages_for(step)));
    if (pools_[group].free() >= needed + spare) continue;
    cut_back(state, {});
    return false;
  }
  return true;
}

// With a page to spare, as a chat's next turn may render the end of this prompt another way.
bool CacheManager::is_at_fork(const SequenceState& state, size_t group, int64_t page) const {
  return std::ranges::any_of(state.forks, [&](int64_t fork) {
    if (layout_.groups[group].is_recurrent)
      return page + 2 >= (fork - 1) / layout_.page_size && page < fork / layout_.page_size;
    return page + 1 >= layout_.first_page(group, fork - 1) && page < layout_.pages_for(fork);
  });
}

void CacheManager::give_back_behind(SequenceState& state, size_t group) {
  std::vector<int32_t>& table = state.pages[group];
  const int64_t first = layout_.first_page(group, state.length);
  int64_t page = layout_.groups[group].is_recurrent ? 0 : std::min(first, std::ssize(table));
  table.resize(std::max(std::ssize(table), first), -1);
  while (page > 0 && table[page - 1] >= 0) --page;
  for (; page < first; ++page) {
    if (table[page] >= 0) give_back(state, group, page, is_at_fork(state, group, page));
  }
}

bool CacheManager::extend(SequenceState& state, int64_t count, int64_t total, int64_t guesses) {
  for (size_t group = 0; group < pools_.size(); ++group) {
    give_back_behind(state, group);
    std::vector<int32_t>& table = state.pages[group];
    const bool is_recurrent = layout_.groups[group].is_recurrent;
    const int64_t own_states = is_recurrent ? guesses : 0;
    const int64_t wanted =
        layout_.pages_for(layout_.groups[group].window > 0 ? state.length + count - own_states : total);
    const int64_t added = wanted - std::ssize(table);
    if (std::min(added, is_recurrent ? 1 : added) + own_states > pools_[group].free()) return false;
    // Of the states that a step passes through, only its last must be stored.
    for (int64_t page = std::ssize(table); page < wanted; ++page) {
      const bool is_stored =
          !is_recurrent || page + 1 == wanted || (is_at_fork(state, group, page) && pools_[group].free() > 2);
      table.push_back(is_stored ? pools_[group].take() : -1);
    }
    for (int64_t i = 0; i < own_states; ++i, ++guessed_states_)
      state.guessed_states.push_back(pools_[group].take());
  }
  state.length += count;
  return true;
}

int64_t CacheManager::room_for_guesses(int64_t spare) const {
  if (!layout_.groups.back().is_recurrent) return INT64_MAX;
  return std::min(kGuessedStates - guessed_states_, pools_.back().free() - spare);
}

void CacheManager::confirm(SequenceState& state) {
  if (state.guessed_states.empty()) return;
  const int64_t page = (state.length - std::ssize(state.guessed_states)) / layout_.page_size;
  state.pages.back().resize(page + 1, -1);
  give_back(state, pools_.size() - 1, page, false);
  state.pages.back()[page] = state.guessed_states.front();
  state.guessed_states.erase(state.guessed_states.begin());
  --guessed_states_;
}

// What is kept is the page that has the name, which is another if this one was computed a second time.
void CacheManager::give_back(SequenceState& state, size_t group, int64_t page, bool keeps) {
  const int32_t own = std::exchange(state.pages[group][page], -1);
  if (own < 0) return;
  pools_[group].release(own);
  const int32_t named = keeps && page < state.published ? pools_[group].find(state.names[page + 1]) : -1;
  if (named >= 0) pools_[group].keep(named);
}

}  // namespace shoal
