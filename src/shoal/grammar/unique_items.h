// Keeps the items of a list distinct, which no automaton can. The rules give each value in such a list one
// spelling, so it is enough to compare texts.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "shoal/grammar/automaton.h"

namespace shoal::grammar {

// An item must differ from the others within this many bytes.
constexpr uint32_t kComparedBytes = 256;

// What one reply has written in its open lists. It goes along with the automaton, and can try symbols
// depth first: a step from a mark voids the marks that came after it.
class UniqueItems {
 public:
  static constexpr uint32_t kNone = kUnlimited;

  struct Mark {
    uint32_t text_size = 0;
    uint32_t item_count = 0;
    uint32_t last_item = kNone;
    uint32_t begin = kNone;  // of the item that is being written
    uint32_t twin = kNone;   // if earlier items start as that one does, none of them is after this
    ListPart part;
  };

  static size_t most_bytes(const Rules& rules);

  const Mark& mark() const { return mark_; }
  // Whether what may follow depends on the position alone.
  bool is_empty() const { return mark_.last_item == kNone && mark_.begin == kNone; }
  // Whether this many more bytes leave the item in hand a way to differ.
  bool has_room_for(uint32_t bytes) const;

  // Moves `mark` over a symbol of `part`. False if that repeats an item.
  bool step(Mark& mark, Symbol symbol, ListPart part);
  // Whether the list can go on from there without a repeat.
  bool can_go_on(const Mark& mark, Automaton& automaton, Automaton::Position position);
  // Makes `mark` the one that mark() gives, and frees all that it does not need.
  void keep(Mark mark);

 private:
  struct Item {
    uint32_t begin;
    uint32_t size;
    uint32_t previous;
    uint8_t depth;
  };

  uint32_t find_twin(const Mark& mark, bool is_whole) const;

  std::string text_;
  std::vector<Item> items_;
  Mark mark_;
};

// Throws InputError for the first of the rules' promises that they do not keep.
void check_promises(const Rules& rules, Automaton& automaton);

}  // namespace shoal::grammar
