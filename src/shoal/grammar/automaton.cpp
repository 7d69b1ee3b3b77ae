#include "shoal/grammar/automaton.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <tuple>
#include <utility>

#include "shoal/base/hash.h"

namespace shoal::grammar {
namespace {

// Both as multiples of the size of a position.
constexpr size_t kReadersForASymbol = 4;
constexpr size_t kReadersKept = 20;
constexpr size_t kLargestPosition = 2560;
constexpr size_t kMostForItems = 12'000;
constexpr uint16_t kFreeSlot = UINT16_MAX;
static_assert((kReadersKept * kLargestPosition) + kMostForItems < kFreeSlot);

// Open addressing: the slot that has the id which `is_it`, or else a free one.
uint16_t& find_slot(std::vector<uint16_t>& slots, uint64_t hash, const auto& is_it) {
  for (;; ++hash) {
    uint16_t& slot = slots[hash & (slots.size() - 1)];
    if (slot == kFreeSlot || is_it(slot)) return slot;
  }
}

}  // namespace

Automaton::Automaton(const Rules& rules)
    : rules_(&rules),
      position_size_(std::min<size_t>((2 * kMaxChoices) + (4 * rules.widest), kLargestPosition)) {
  std::array<uint16_t, kSymbolCount + 1> borders{};
  for (const State& state : rules.states) {
    for (const Edge& edge : state.edges) borders[edge.first] = borders[edge.last + 1] = 1;
  }
  borders[0] = 0;
  std::partial_sum(borders.begin(), borders.end() - 1, columns_.begin());
  column_count_ = columns_.back() + 1;

  // A mask may have to follow each listed item that has been written.
  const size_t for_items = std::min<size_t>(rules.listed_item_bytes, kMostForItems);
  readers_.reserve((kReadersKept * position_size_) + for_items);
  positions_.reserve(std::min<size_t>(768 + (rules.states.size() / 4), 4096) + for_items);
  waiting_.reserve(readers_.capacity());
  table_.reserve(positions_.capacity() * column_count_);
  reader_slots_.resize(std::bit_ceil(readers_.capacity() * 3 / 2));
  position_slots_.resize(std::bit_ceil(positions_.capacity() * 2));
  clear();
}

size_t Automaton::bytes() const {
  return heap_bytes(readers_) + heap_bytes(positions_) + heap_bytes(waiting_) + heap_bytes(table_) +
         heap_bytes(reader_slots_) + heap_bytes(position_slots_);
}

size_t Automaton::most_snapshot_bytes() const {
  return (position_size_ * (sizeof(Reader) + sizeof(ReaderId))) + (2 * kAllocationBytes);
}

bool Automaton::has_room() const {
  return readers_.size() + ((kReadersForASymbol + 1) * position_size_) <= readers_.capacity() &&
         positions_.size() < positions_.capacity() && waiting_.size() + position_size_ <= waiting_.capacity();
}

void Automaton::clear() {
  readers_.clear();
  positions_.clear();
  waiting_.clear();
  table_.clear();
  std::ranges::fill(reader_slots_, kFreeSlot);
  std::ranges::fill(position_slots_, kFreeSlot);
  visit_ = 0;
  position_of({}, {});
}

void Automaton::allow_work(int64_t steps) {
  work_left_ = steps;
  has_starved_ = false;
}

Automaton::Position Automaton::start(StateId state) {
  step_end_ = work_left_ - static_cast<int64_t>(kReadersForASymbol * position_size_);
  return settle({intern({.state = state})}, {});
}

Automaton::Position Automaton::restore(const Snapshot& snapshot) {
  std::vector<ReaderId> ids;
  for (Reader reader : snapshot.readers) {
    if (reader.caller != kNoCaller) reader.caller = ids[reader.caller];
    ids.push_back(intern(reader));
  }
  std::vector<ReaderId> waiting = snapshot.waiting;
  for (ReaderId& id : waiting) id = ids[id];
  return position_of(waiting, snapshot.part);
}

Automaton::Snapshot Automaton::save(Position position) {
  const std::span<const ReaderId> waiting = waiting_at(position);
  std::vector<ReaderId> ids;
  ++visit_;
  for (ReaderId id : waiting) {
    for (; id != kNoCaller && std::exchange(readers_[id].last_visit, visit_) != visit_;
         id = readers_[id].reader.caller)
      ids.push_back(id);
  }
  std::ranges::sort(ids);  // which puts callers first
  const auto index_of = [&](ReaderId id) {
    return id == kNoCaller ? id : static_cast<ReaderId>(std::ranges::lower_bound(ids, id) - ids.begin());
  };
  Snapshot snapshot{std::vector<Reader>(ids.size()), std::vector<ReaderId>(waiting.size()), part(position)};
  for (size_t i = 0; i < ids.size(); ++i) {
    snapshot.readers[i] = readers_[ids[i]].reader;
    snapshot.readers[i].caller = index_of(snapshot.readers[i].caller);
  }
  std::ranges::transform(waiting, snapshot.waiting.begin(), index_of);
  return snapshot;
}

Symbol Automaton::first_read(Position position, Symbol symbol) const {
  Symbol first = kSymbolCount;
  for (const ReaderId id : waiting_at(position)) {
    for (const Edge& edge : rules_->states[readers_[id].reader.state].edges) {
      if (edge.last < symbol || edge.first >= first || !can_finish(edge.target, readers_[id].depth)) continue;
      if (edge.first <= symbol) return symbol;
      first = edge.first;
    }
  }
  return first;
}

bool Automaton::is_complete(Position position) const {
  return std::ranges::any_of(waiting_at(position),
                             [&](ReaderId id) { return readers_[id].reader.state == kReturn; });
}

bool Automaton::takes_plain_text(Position position, uint32_t characters) const {
  return position != kRefused && text_room(waiting_at(position).front()) >= characters;
}

std::span<const Automaton::ReaderId> Automaton::waiting_at(Position position) const {
  return std::span(waiting_).subspan(positions_[position].begin, positions_[position].size);
}

bool Automaton::can_finish(StateId state, uint32_t depth) const {
  return depth + rules_->states[state].nesting <= kMaxNesting;
}

int64_t Automaton::text_room(ReaderId id) const {
  const Reader& reader = readers_[id].reader;
  return std::max<int64_t>(int64_t{rules_->states[reader.state].text_limit} - reader.count, 0);
}

Automaton::ReaderId Automaton::intern(const Reader& reader) {
  --work_left_;
  const KnownReader* caller = reader.caller == kNoCaller ? nullptr : &readers_[reader.caller];
  const auto hash = static_cast<uint32_t>(
      random_bits((uint64_t{reader.state} << 32) | (caller != nullptr ? caller->hash : 0), reader.count));
  uint16_t& slot = find_slot(reader_slots_, hash, [&](ReaderId id) { return readers_[id].reader == reader; });
  if (slot != kFreeSlot) return slot;
  KnownReader known{.reader = reader, .hash = hash};
  if (caller != nullptr) {
    known.depth = caller->depth + 1;
    const Role role = rules_->states[caller->reader.state].role;
    known.part = role == Role::kNone ? caller->part : ListPart{known.depth, role};
  }
  slot = static_cast<ReaderId>(readers_.size());
  readers_.push_back(known);
  return slot;
}

void Automaton::follow_links(ReaderId id, std::vector<ReaderId>& pending) {
  const Reader reader = readers_[id].reader;
  const uint32_t depth = readers_[id].depth;
  for (const Link& link : rules_->states[reader.state].links) {
    if (work_left_ <= step_end_) return;
    if (reader.count < link.at_least || reader.count >= link.below || !can_finish(link.target, depth))
      continue;
    const uint32_t count = reader.count + (reader.count < link.counts_up_to ? 1 : 0);
    const ReaderId after = intern({.state = link.target, .count = count, .caller = reader.caller});
    if (link.callee == kNoState) {
      pending.push_back(after);
    } else if (can_finish(link.callee, depth + 1)) {
      pending.push_back(intern({.state = link.callee, .caller = after}));
    }
  }
}

// The reader with the most room for text comes first, so what takes_plain_text() promised holds.
void Automaton::keep_most_useful(std::vector<ReaderId>& waiting) {
  std::vector<std::tuple<int64_t, uint32_t, ReaderId>> order(waiting.size());
  std::ranges::transform(waiting, order.begin(),
                         [&](ReaderId id) { return std::tuple(-text_room(id), readers_[id].hash, id); });
  std::ranges::sort(order);
  work_left_ -= 2 * std::ssize(order);
  waiting.clear();
  ++visit_;
  size_t size = 0;
  for (const auto& [room, hash, first] : order) {
    for (ReaderId id = first; id != kNoCaller && std::exchange(readers_[id].last_visit, visit_) != visit_;
         id = readers_[id].reader.caller)
      ++size;
    if (size > position_size_) return;
    waiting.push_back(first);
  }
}

// Follows links and returns, last reader first, until each waits for a symbol or has completed the reply.
Automaton::Position Automaton::settle(std::vector<ReaderId> pending, ListPart part) {
  std::vector<ReaderId> waiting;
  ++visit_;
  while (!pending.empty()) {
    const ReaderId id = pending.back();
    pending.pop_back();
    if (std::exchange(readers_[id].last_visit, visit_) == visit_) continue;
    const Reader reader = readers_[id].reader;
    if (reader.state == kReturn && reader.caller != kNoCaller) {
      pending.push_back(reader.caller);
    } else if (reader.state == kReturn || !rules_->states[reader.state].edges.empty()) {
      waiting.push_back(id);
    }
    follow_links(id, pending);
  }
  if (waiting.empty()) return kRefused;
  keep_most_useful(waiting);
  return position_of(waiting, part);
}

Automaton::Position Automaton::position_of(std::span<const ReaderId> waiting, ListPart part) {
  uint64_t hash = 0;
  for (const ReaderId id : waiting) hash = random_bits(hash, id);
  uint16_t& slot = find_slot(position_slots_, hash, [&](Position known) {
    return positions_[known].part == part && std::ranges::equal(waiting_at(known), waiting);
  });
  if (slot != kFreeSlot) return slot;
  slot = static_cast<Position>(positions_.size());
  positions_.push_back({static_cast<uint32_t>(waiting_.size()), static_cast<uint16_t>(waiting.size()), part});
  waiting_.insert(waiting_.end(), waiting.begin(), waiting.end());
  table_.resize(table_.size() + column_count_, waiting.empty() ? kRefused : kUnknown);
  return slot;
}

// Fills in the whole run of symbols around `symbol` that take the same edges.
Automaton::Position Automaton::work_out(Position position, Symbol symbol) {
  if (work_left_ <= 0 || !has_room()) {
    has_starved_ = true;
    return kRefused;
  }
  step_end_ = work_left_ - static_cast<int64_t>(kReadersForASymbol * position_size_);
  size_t begin = 0;
  size_t end = kSymbolCount;
  size_t edge_count = 0;
  std::vector<ReaderId> moved;
  ListPart part;
  for (const ReaderId id : waiting_at(position)) {
    const KnownReader known = readers_[id];
    for (const Edge& edge : rules_->states[known.reader.state].edges) {
      ++edge_count;
      for (const size_t border : {size_t{edge.first}, size_t{edge.last} + 1}) {
        if (border <= symbol) begin = std::max(begin, border);
        if (border > symbol) end = std::min(end, border);
      }
      if (symbol < edge.first || symbol > edge.last || !can_finish(edge.target, known.depth) ||
          moved.size() == position_size_)
        continue;
      moved.push_back(intern({edge.target, known.reader.count, known.reader.caller}));
      part = std::max(part, known.part);
    }
  }
  // Only one list can be watched.
  std::erase_if(moved,
                [&](ReaderId id) { return readers_[id].part != part && readers_[id].part != ListPart(); });
  std::ranges::reverse(moved);
  const Position result = settle(std::move(moved), part);
  work_left_ -= static_cast<int64_t>(8 + (edge_count / 4));
  const auto row = table_.begin() + static_cast<ptrdiff_t>(position * column_count_);
  std::fill(row + columns_[begin], row + columns_[end - 1] + 1, result);
  return result;
}

}  // namespace shoal::grammar
