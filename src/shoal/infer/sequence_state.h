// What the layers keep of each sequence: which pages it holds as it grows, and where it can go on from.
#pragma once

#include "shoal/infer/page_pool.h"
#include "shoal/nn/kv_cache.h"

namespace shoal {

// Only a CacheManager changes it.
struct SequenceState {
  // Holds nothing. It will share pages only with states of the same weights, adapter, rope and salt.
  SequenceState(uint64_t weight_version, int32_t adapter, bool has_long_rope = false,
                std::string_view salt = {});

  int64_t length = 0;           // tokens whose keys and values are in the pages, or on their way
  PageLists pages;              // a page table for each group; -1 for a page that is not kept
  std::vector<PageName> names;  // of its first 0, 1, 2... whole pages
  int64_t published = 0;        // pages that have been offered to the prefix cache
  // Where later prompts are likely to part from this one: where it parted from earlier ones, and its end.
  std::array<int64_t, 2> forks{};
  // Under recurrent layers, a page for the state after each guess that is still open.
  std::vector<int32_t> guessed_states;
};

// The pages of one cache. Wherever a call takes `tokens`, they are the sequence's, from its first.
class CacheManager {
 public:
  CacheManager(KvLayout layout, int64_t idle_tokens);

  int64_t used_pages() const;
  // The most tokens that a sequence alone is sure to have room to add in one step.
  int64_t longest_step() const { return longest_step_; }

  // Starts an empty state from as much of `reusable` as the prefix cache has. False, and it stays empty,
  // unless it can then reach `total` tokens in steps of `step` and leave `spare` pages of each group free.
  bool start(SequenceState& state, std::span<const int32_t> reusable, int64_t total, int64_t step,
             int64_t spare);
  // Gives back the pages behind each window, then adds `count` to the length, or says that there is no room.
  // Full attention takes its pages for all `total` tokens at once.
  // The last `guesses` of them are guessed, and each must be confirmed or cut back before the next call.
  bool extend(SequenceState& state, int64_t count, int64_t total, int64_t guesses = 0);
  // The first open guess has come true.
  void confirm(SequenceState& state);
  // How many guesses there are recurrent states for, if `spare` are to be left.
  int64_t room_for_guesses(int64_t spare) const;

  // Puts the state's whole pages, as far as `tokens` go, in the prefix cache. While they last there, this
  // sequence can be cut back to them from any length, and others can start from them.
  void snapshot(SequenceState& state, std::span<const int32_t> tokens);
  // Leaves the state of the longest start of `tokens` that every layer can go on from, and frees the rest.
  // That is all of them if they end within the last extend(), in a page that no other sequence shares, and
  // under recurrent layers just before the open guesses.
  void cut_back(SequenceState& state, std::span<const int32_t> tokens);
  // The length that cut_back would leave.
  int64_t resumable(SequenceState& state, std::span<const int32_t> tokens) const;
  // Takes the state's snapshots out of the prefix cache: their contents are in doubt.
  void withdraw(const SequenceState& state);

 private:
  const PageName& name_of(SequenceState& state, std::span<const int32_t> tokens, int64_t page) const;
  int32_t find(SequenceState& state, std::span<const int32_t> tokens, size_t group, int64_t page) const;
  void give_back_behind(SequenceState& state, size_t group);
  bool is_at_fork(const SequenceState& state, size_t group, int64_t page) const;
  void give_back(SequenceState& state, size_t group, int64_t page, bool keeps);

  KvLayout layout_;
  std::vector<PagePool> pools_;  // by group
  int64_t longest_step_ = INT64_MAX;
  int64_t guessed_states_ = 0;
};

}  // namespace shoal
