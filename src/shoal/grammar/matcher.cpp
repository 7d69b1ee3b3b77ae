#include "shoal/grammar/matcher.h"

#include <algorithm>
#include <array>

namespace shoal::grammar {
namespace {

constexpr size_t kKnownMasks = 16;
constexpr int64_t kWorkForAMask = 80'000;  // a few milliseconds

// `step` moves a cursor over a symbol, or gives false.
template <class Cursor>
void walk(std::span<const TrieNode> nodes, const Cursor& start, std::span<uint32_t> mask, const auto& step) {
  std::array<Cursor, kLongestToken + 1> path{start};  // before each symbol of the token in hand
  for (size_t i = 0; i < nodes.size();) {
    const TrieNode& node = nodes[i];
    Cursor cursor = path[node.depth];
    if (!step(cursor, node.symbol)) {
      i = node.skip;
      continue;
    }
    path[node.depth + 1] = cursor;
    allow_token(mask, node.token);
    ++i;
  }
}

}  // namespace

Matcher::Matcher(Rules rules) : rules_(std::move(rules)), automaton_(rules_) {
  check_promises(rules_, automaton_);
  rules_.promises = std::vector<Promise>();
  masks_.reserve(kKnownMasks);
  fixed_bytes_ =
      sizeof(Matcher) + kAllocationBytes + rules_.bytes() + automaton_.bytes() + heap_bytes(masks_);
}

size_t Matcher::bytes(size_t replies, size_t mask_words) const {
  const size_t reply = sizeof(Progress) + automaton_.most_snapshot_bytes() + UniqueItems::most_bytes(rules_);
  constexpr size_t kCopies = 6;  // as much as a call needs while it runs
  return fixed_bytes_ + (kKnownMasks * ((mask_words * sizeof(uint32_t)) + kAllocationBytes)) +
         ((replies + kCopies) * reply);
}

void Matcher::clear() {
  automaton_.clear();
  masks_.clear();
}

Matcher::Position Matcher::position_of(const Progress& progress) {
  if (!automaton_.has_room()) clear();
  return progress.position.waiting.empty() ? automaton_.start(rules_.start)
                                           : automaton_.restore(progress.position);
}

void Matcher::allow(const Progress& progress, const std::shared_ptr<const TokenTrie>& trie,
                    std::span<uint32_t> mask) {
  if (trie != trie_) masks_.clear();
  trie_ = trie;
  const bool is_fresh = automaton_.is_empty() || !automaton_.has_room();
  Position position = position_of(progress);
  const auto known = std::ranges::find(masks_, position, &KnownMask::position);
  if (progress.items.is_empty() && known != masks_.end() && known->words.size() == mask.size()) {
    std::ranges::copy(known->words, mask.begin());
    std::rotate(masks_.begin(), known, known + 1);
    return;
  }

  find_tokens(position, progress.items, mask);
  if (automaton_.has_starved() && !automaton_.has_room() && !is_fresh) {
    clear();
    position = position_of(progress);
    find_tokens(position, progress.items, mask);
  }
  if (!progress.items.is_empty()) return;
  if (masks_.size() == kKnownMasks) masks_.pop_back();
  masks_.insert(masks_.begin(), {position, {mask.begin(), mask.end()}});
}

void Matcher::find_tokens(Position position, const UniqueItems& items, std::span<uint32_t> mask) {
  automaton_.allow_work(kWorkForAMask);
  // An item may need one more character to differ.
  const uint32_t characters = kPlainTokenLength + (items.is_empty() ? 0 : 1);
  const bool takes_plain =
      automaton_.takes_plain_text(position, characters) && items.has_room_for(4 * characters);
  const std::span<const uint32_t> plain =
      trie_->plain_mask().first(takes_plain ? trie_->plain_mask().size() : 0);
  for (size_t i = 0; i < std::min(plain.size(), mask.size()); ++i) mask[i] |= plain[i];

  for (const auto nodes : {trie_->others(), takes_plain ? std::span<const TrieNode>() : trie_->plain()}) {
    if (rules_.most_unique_items() == 0) {
      walk(nodes, position, mask, [&](Position& at, Symbol symbol) {
        at = automaton_.next(at, symbol);
        return at != Automaton::kRefused;
      });
    } else {
      UniqueItems tried = items;
      walk(nodes, std::pair(position, items.mark()), mask, [&](auto& cursor, Symbol symbol) {
        auto& [at, mark] = cursor;
        at = automaton_.next(at, symbol);
        return at != Automaton::kRefused && tried.step(mark, symbol, automaton_.part(at)) &&
               tried.can_go_on(mark, automaton_, at);
      });
    }
  }
  if (automaton_.has_starved()) allow_single_symbols(position, items, mask);
  if (!automaton_.is_complete(position)) return;
  for (const TokenId token : trie_->stop_tokens()) allow_token(mask, token);
}

// These need no new positions. After an item they might repeat it, and are left to the walk.
void Matcher::allow_single_symbols(Position position, const UniqueItems& items,
                                   std::span<uint32_t> mask) const {
  if (items.mark().last_item != UniqueItems::kNone) return;
  for (const auto nodes : {trie_->others(), trie_->plain()}) {
    for (size_t i = 0; i < nodes.size(); i = nodes[i].skip) {
      if (automaton_.first_read(position, nodes[i].symbol) == nodes[i].symbol)
        allow_token(mask, nodes[i].token);
    }
  }
}

bool Matcher::advance(Progress& progress, std::span<const Symbol> symbols) {
  Position position = position_of(progress);
  UniqueItems items = progress.items;
  UniqueItems::Mark mark = items.mark();
  for (const Symbol symbol : symbols) {
    if (!automaton_.has_room()) position = position_of({.position = automaton_.save(position)});
    automaton_.allow_work(kWorkForAMask);
    position = automaton_.next(position, symbol);
    if (position == Automaton::kRefused || !items.step(mark, symbol, automaton_.part(position))) return false;
  }
  items.keep(mark);
  progress = {automaton_.save(position), std::move(items)};
  return true;
}

}  // namespace shoal::grammar
