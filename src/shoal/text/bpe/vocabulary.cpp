#include "shoal/text/bpe/vocabulary.h"

#include <bit>

#include "shoal/base/error.h"
#include "shoal/base/hash.h"

namespace shoal::bpe {

void StringTable::set(TokenId id, std::string_view text) {
  if (bytes_.size() + text.size() > UINT32_MAX) fail_input("the tokenizer's vocabulary is over 4 GB");
  if (id >= size()) spans_.resize(id + 1);
  spans_[id] = {static_cast<uint32_t>(bytes_.size()), static_cast<uint32_t>(text.size())};
  bytes_ += text;
}

void Vocabulary::reserve_tokens(size_t count) { token_slots_.assign(std::bit_ceil(2 * count + 1), kNoToken); }

void Vocabulary::reserve_merges(size_t count) {
  merge_slots_.assign(std::bit_ceil(count + count / 2 + 1), {});
}

size_t Vocabulary::token_slot(std::string_view token) const {
  const size_t mask = token_slots_.size() - 1;
  size_t slot = checksum(token) & mask;
  while (token_slots_[slot] != kNoToken && tokens_[token_slots_[slot]] != token) slot = (slot + 1) & mask;
  return slot;
}

size_t Vocabulary::merge_slot(TokenId left, TokenId right) const {
  const size_t mask = merge_slots_.size() - 1;
  for (size_t slot = random_bits(left, right) & mask;; slot = (slot + 1) & mask) {
    const MergeSlot& found = merge_slots_[slot];
    if (found.left == kNoToken || (found.left == left && found.right == right)) return slot;
  }
}

bool Vocabulary::add_token(std::string_view token, TokenId id) {
  TokenId& slot = token_slots_[token_slot(token)];
  if (slot != kNoToken || !tokens_[id].empty()) return false;
  slot = id;
  tokens_.set(id, token);
  return true;
}

bool Vocabulary::add_merge(std::string_view left, std::string_view right) {
  std::string joined(left);
  joined += right;
  const MergeSlot entry = {find(left), find(right), {merge_count_++, find(joined)}};
  if (entry.left == kNoToken || entry.right == kNoToken || entry.merge.merged == kNoToken) return false;
  merge_slots_[merge_slot(entry.left, entry.right)] = entry;
  if (right.starts_with(kSpaceMark) && !left.ends_with(kSpaceMark)) merges_across_words_ = true;
  return true;
}

}  // namespace shoal::bpe
