// Rules as a deterministic automaton, whose states are worked out when they are first needed, in a fixed
// amount of memory.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "shoal/grammar/rules.h"

namespace shoal::grammar {

// The part of a list of unique items that a symbol belongs to.
struct ListPart {
  uint8_t depth = 0;  // tells a list from those around it
  Role role = Role::kNone;

  auto operator<=>(const ListPart&) const = default;
};

// A position stands for every way in which the text so far can be read. Each way can be completed, so there
// is no dead end; past a limit some are forgotten, which allows less but nothing wrong. Which ones depends
// only on the text.
class Automaton {
 public:
  using Position = uint16_t;
  static constexpr Position kRefused = 0;

  using ReaderId = uint16_t;
  static constexpr ReaderId kNoCaller = UINT16_MAX;

  struct Reader {
    StateId state;
    uint32_t count = 0;
    ReaderId caller = kNoCaller;  // as it will be after the return

    bool operator==(const Reader&) const = default;
  };

  // A position that outlives clear().
  struct Snapshot {
    std::vector<Reader> readers;
    std::vector<ReaderId> waiting;
    ListPart part;
  };

  // Borrows the rules, which must be finished.
  explicit Automaton(const Rules& rules);

  size_t bytes() const;
  size_t most_snapshot_bytes() const;

  // Whether one more position fits. start() and restore() need that.
  bool has_room() const;
  bool is_empty() const { return positions_.size() == 1; }
  // Voids every position.
  void clear();
  // Limits the steps that next() may spend from now on.
  void allow_work(int64_t steps);
  // Whether next() has refused a symbol for lack of room or of steps, since allow_work().
  bool has_starved() const { return has_starved_; }

  Position start(StateId state);
  Position restore(const Snapshot& snapshot);
  Snapshot save(Position position);

  Position next(Position position, Symbol symbol) {
    const Position known = table_[(position * column_count_) + columns_[symbol]];
    return known != kUnknown ? known : work_out(position, symbol);
  }

  // The first symbol from `symbol` on that next() would take if it had room, or kSymbolCount.
  Symbol first_read(Position position, Symbol symbol) const;
  bool is_complete(Position position) const;
  // Whether every plain text of this many characters may follow.
  bool takes_plain_text(Position position, uint32_t characters) const;
  // Of the symbol that led here.
  ListPart part(Position position) const { return positions_[position].part; }

 private:
  static constexpr Position kUnknown = UINT16_MAX;

  struct KnownReader {
    Reader reader;
    uint32_t hash;  // of its states and counts, so the same after clear()
    uint32_t last_visit = 0;
    uint8_t depth = 0;
    ListPart part;
  };
  struct KnownPosition {
    uint32_t begin;  // in waiting_
    uint16_t size;
    ListPart part;
  };

  std::span<const ReaderId> waiting_at(Position position) const;
  bool can_finish(StateId state, uint32_t depth) const;
  int64_t text_room(ReaderId id) const;
  ReaderId intern(const Reader& reader);
  void follow_links(ReaderId id, std::vector<ReaderId>& pending);
  void keep_most_useful(std::vector<ReaderId>& waiting);
  Position settle(std::vector<ReaderId> pending, ListPart part);
  Position position_of(std::span<const ReaderId> waiting, ListPart part);
  Position work_out(Position position, Symbol symbol);

  const Rules* rules_;
  size_t position_size_;  // the most readers in a position, with their callers
  // Neighbouring symbols that no edge tells apart share a column.
  std::array<uint16_t, kSymbolCount> columns_{};
  size_t column_count_ = 0;

  // None of these grows past the capacity that it starts with.
  std::vector<KnownReader> readers_;
  std::vector<KnownPosition> positions_;
  std::vector<ReaderId> waiting_;
  std::vector<Position> table_;  // by position and column
  std::vector<uint16_t> reader_slots_;
  std::vector<uint16_t> position_slots_;

  uint32_t visit_ = 0;
  int64_t work_left_ = 0;
  int64_t step_end_ = 0;  // the work left at which the symbol in hand has had its share
  bool has_starved_ = false;
};

}  // namespace shoal::grammar
