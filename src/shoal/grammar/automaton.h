// Rules as a deterministic automaton, whose states are worked out when they are first needed.
#pragma once

#include <cstdint>
#include <map>
#include <unordered_map>
#include <vector>

#include "shoal/grammar/rules.h"

namespace shoal::grammar {

// A position stands for every way in which the text so far can be read. Each way can be completed, so there
// is no dead end; past a limit some are forgotten, which allows less but nothing wrong.
class Automaton {
 public:
  using Position = uint32_t;
  static constexpr Position kRefused = 0;

  // Borrows the rules.
  explicit Automaton(const Rules& rules);

  Position start();

  Position next(Position position, Symbol symbol) {
    const Position known = table_[(position * kSymbolCount) + symbol];
    return known != kUnknown ? known : work_out(position, symbol);
  }

  bool is_complete(Position position) const;
  // Whether every plain text of this many characters may follow.
  bool takes_plain_text(Position position, uint32_t characters) const;

  // Frees what has been worked out, if that is much. Only the position that is returned stays valid.
  Position tidy(Position position);

 private:
  static constexpr Position kUnknown = kUnlimited;

  using ReaderId = uint32_t;
  static constexpr ReaderId kNoCaller = kUnlimited;

  struct Reader {
    StateId state;
    uint32_t count = 0;
    ReaderId caller = kNoCaller;  // as it will be after the return

    bool operator==(const Reader&) const = default;
  };
  struct ReaderHash {
    size_t operator()(const Reader& reader) const;
  };
  struct KnownReader {
    Reader reader;
    uint32_t depth = 0;
    uint64_t last_visit = 0;
  };

  bool can_finish(StateId state, uint32_t depth) const;
  ReaderId intern(const Reader& reader);
  ReaderId copy_reader(const Automaton& source, ReaderId id);
  void follow_links(ReaderId id, std::vector<ReaderId>& pending);
  Position settle(std::vector<ReaderId> pending);
  Position position_of(std::vector<ReaderId> readers);
  Position work_out(Position position, Symbol symbol);

  const Rules* rules_;
  std::vector<KnownReader> readers_;
  std::unordered_map<Reader, ReaderId, ReaderHash> reader_ids_;
  std::vector<std::vector<ReaderId>> positions_;
  std::map<std::vector<ReaderId>, Position> position_ids_;
  std::vector<Position> table_;  // by position and symbol
  uint64_t visit_ = 0;
};

}  // namespace shoal::grammar
