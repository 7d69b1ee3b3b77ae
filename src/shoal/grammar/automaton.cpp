#include "shoal/grammar/automaton.h"

#include <algorithm>
#include <utility>

#include "shoal/base/hash.h"

namespace shoal::grammar {

size_t Automaton::ReaderHash::operator()(const Reader& reader) const {
  return random_bits((uint64_t{reader.state} << 32) | reader.caller, reader.count);
}

Automaton::Automaton(const Rules& rules) : rules_(&rules) { position_of({}); }

Automaton::Position Automaton::start() { return settle({intern({.state = rules_->start})}); }

bool Automaton::is_complete(Position position) const {
  return std::ranges::any_of(positions_[position],
                             [&](ReaderId id) { return readers_[id].reader.state == kReturn; });
}

bool Automaton::takes_plain_text(Position position, uint32_t characters) const {
  return std::ranges::any_of(positions_[position], [&](ReaderId id) {
    const Reader& reader = readers_[id].reader;
    return uint64_t{reader.count} + characters <= rules_->states[reader.state].text_limit;
  });
}

Automaton::Position Automaton::tidy(Position position) {
  constexpr size_t kMaxPositions = 1024;  // a kilobyte each
  constexpr size_t kMaxReaders = 1 << 16;
  if (positions_.size() < kMaxPositions && readers_.size() < kMaxReaders) return position;
  const Automaton old = std::exchange(*this, Automaton(*rules_));
  std::vector<ReaderId> kept = old.positions_[position];
  for (ReaderId& id : kept) id = copy_reader(old, id);
  return position_of(std::move(kept));
}

bool Automaton::can_finish(StateId state, uint32_t depth) const {
  return depth + rules_->states[state].nesting <= kMaxNesting;
}

Automaton::ReaderId Automaton::intern(const Reader& reader) {
  const auto [found, is_new] = reader_ids_.try_emplace(reader, static_cast<ReaderId>(readers_.size()));
  if (is_new) {
    readers_.push_back(
        {.reader = reader, .depth = reader.caller == kNoCaller ? 0 : readers_[reader.caller].depth + 1});
  }
  return found->second;
}

Automaton::ReaderId Automaton::copy_reader(const Automaton& source, ReaderId id) {
  Reader reader = source.readers_[id].reader;
  if (reader.caller != kNoCaller) reader.caller = copy_reader(source, reader.caller);
  return intern(reader);
}

void Automaton::follow_links(ReaderId id, std::vector<ReaderId>& pending) {
  const auto [reader, depth, last_visit] = readers_[id];
  for (const Link& link : rules_->states[reader.state].links) {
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

// Follows links and returns until every reader waits for a symbol or has completed the reply.
Automaton::Position Automaton::settle(std::vector<ReaderId> pending) {
  constexpr size_t kMaxWays = 2 * kMaxChoices;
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
  if (waiting.size() > kMaxWays) {
    // What takes_plain_text() promised must hold.
    std::ranges::stable_sort(waiting, std::greater(), [&](ReaderId id) {
      return rules_->states[readers_[id].reader.state].text_limit;
    });
    waiting.resize(kMaxWays);
  }
  return position_of(std::move(waiting));
}

Automaton::Position Automaton::position_of(std::vector<ReaderId> readers) {
  std::ranges::sort(readers);
  const auto [found, is_new] = position_ids_.try_emplace(readers, static_cast<Position>(positions_.size()));
  if (is_new) {
    positions_.push_back(std::move(readers));
    table_.resize(table_.size() + kSymbolCount, kUnknown);
  }
  return found->second;
}

// Fills in the whole run of symbols around `symbol` that take the same edges.
Automaton::Position Automaton::work_out(Position position, Symbol symbol) {
  size_t begin = 0;
  size_t end = kSymbolCount;
  std::vector<ReaderId> moved;
  for (const ReaderId id : positions_[position]) {
    const auto [reader, depth, last_visit] = readers_[id];
    for (const Edge& edge : rules_->states[reader.state].edges) {
      for (const size_t border : {size_t{edge.first}, size_t{edge.last} + 1}) {
        if (border <= symbol) begin = std::max(begin, border);
        if (border > symbol) end = std::min(end, border);
      }
      if (symbol < edge.first || symbol > edge.last || !can_finish(edge.target, depth)) continue;
      moved.push_back(intern({.state = edge.target, .count = reader.count, .caller = reader.caller}));
    }
  }
  const Position result = moved.empty() ? kRefused : settle(std::move(moved));
  std::ranges::fill(std::span(table_).subspan((position * kSymbolCount) + begin, end - begin), result);
  return result;
}

}  // namespace shoal::grammar
