#include "shoal/grammar/unique_items.h"

#include <algorithm>

#include "shoal/base/error.h"

namespace shoal::grammar {
namespace {

// How many items UniqueItems tells apart, up to `most`. Bytes are enough, since a marker can be spelt out.
uint32_t count_texts(Automaton& automaton, Automaton::Position position, uint32_t size, uint32_t most) {
  if (size == kComparedBytes) return 1;
  uint32_t count = automaton.is_complete(position) ? 1 : 0;
  for (Symbol byte = 0; count < most && !automaton.has_starved(); ++byte) {
    byte = automaton.first_read(position, byte);
    if (byte >= kFirstMarker) break;
    const Automaton::Position next = automaton.next(position, byte);
    if (next != Automaton::kRefused) count += count_texts(automaton, next, size + 1, most - count);
  }
  return count;
}

}  // namespace

size_t UniqueItems::most_bytes(const Rules& rules) {
  const size_t items = rules.most_unique_items();
  return items == 0 ? 0 : ((items + 1) * (kComparedBytes + sizeof(Item))) + (2 * kAllocationBytes);
}

bool UniqueItems::has_room_for(uint32_t bytes) const {
  return mark_.begin == kNone || mark_.twin == kNone ||
         mark_.text_size - mark_.begin + bytes < kComparedBytes;
}

uint32_t UniqueItems::find_twin(const Mark& mark, bool is_whole) const {
  const std::string_view text = std::string_view(text_).substr(mark.begin, mark.text_size - mark.begin);
  for (uint32_t i = mark.twin; i != kNone && items_[i].depth == mark.part.depth; i = items_[i].previous) {
    const std::string_view item(&text_[items_[i].begin], items_[i].size);
    if (is_whole ? item == text : item.starts_with(text)) return i;
  }
  return kNone;
}

bool UniqueItems::step(Mark& mark, Symbol symbol, ListPart part) {
  if (mark.begin != kNone && part != mark.part) {
    if (find_twin(mark, /*is_whole=*/true) != kNone) return false;
    items_.resize(mark.item_count);
    items_.push_back({mark.begin, mark.text_size - mark.begin, mark.last_item, mark.part.depth});
    mark.last_item = mark.item_count++;
    mark.begin = kNone;
  }
  mark.part = part;
  if (part.role == Role::kNone) return true;
  const int closed_from = part.depth + (part.role == Role::kBracket ? 0 : 1);
  while (mark.last_item != kNone && items_[mark.last_item].depth >= closed_from)
    mark.last_item = items_[mark.last_item].previous;
  if (part.role != Role::kItem) return true;

  if (mark.begin == kNone) {
    mark.begin = mark.text_size;
    mark.twin = mark.last_item;
  }
  const auto byte = static_cast<char>(symbol);
  const std::string_view spelling = symbol < kFirstMarker ? std::string_view(&byte, 1) : marker_text(symbol);
  const uint32_t end = mark.begin + kComparedBytes;
  if (text_.size() < end) text_.resize(end);
  for (const char letter : spelling.substr(0, end - mark.text_size)) text_[mark.text_size++] = letter;
  if (mark.twin != kNone) mark.twin = find_twin(mark, /*is_whole=*/false);
  return mark.twin == kNone || mark.text_size < end;
}

// Only what follows an earlier item is searched. Once an item has ended, the rules' promises take over.
bool UniqueItems::can_go_on(const Mark& mark, Automaton& automaton, Automaton::Position position) {
  const bool is_inside = mark.begin != kNone;
  if (is_inside ? mark.twin == kNone : mark.part.role != Role::kComma) return true;
  for (Symbol byte = 0; (byte = automaton.first_read(position, byte)) < kFirstMarker; ++byte) {
    const Automaton::Position next = automaton.next(position, byte);
    if (next == Automaton::kRefused) continue;
    Mark after = mark;
    if (!step(after, byte, automaton.part(next))) continue;
    if (after.begin == kNone ? is_inside : can_go_on(after, automaton, next)) return true;
  }
  return false;
}

void UniqueItems::keep(Mark mark) {
  std::vector<Item> items;
  for (uint32_t i = mark.last_item; i != kNone; i = items_[i].previous) items.push_back(items_[i]);
  std::ranges::reverse(items);
  std::string text;
  const auto move_text = [&](uint32_t& begin, uint32_t size) {
    text.append(text_, begin, size);
    begin = static_cast<uint32_t>(text.size()) - size;
  };
  mark.last_item = kNone;
  mark.item_count = 0;
  for (Item& item : items) {
    move_text(item.begin, item.size);
    item.previous = mark.last_item;
    mark.last_item = mark.item_count++;
  }
  if (mark.begin != kNone) move_text(mark.begin, mark.text_size - mark.begin);
  if (mark.twin != kNone) mark.twin = mark.last_item;
  mark.text_size = static_cast<uint32_t>(text.size());
  mark_ = mark;
  text_ = std::move(text);
  items_ = std::move(items);
  text_.shrink_to_fit();
  items_.shrink_to_fit();
}

void check_promises(const Rules& rules, Automaton& automaton) {
  constexpr int64_t kWork = 10'000'000;
  constexpr size_t kMaxCounts = 256;
  automaton.allow_work(kWork);
  size_t counts = 0;
  for (const auto& [state, count, failure] : rules.promises) {
    bool is_kept = rules.states[state].nesting <= kMaxNesting;
    if (is_kept && count > 1) {
      if (++counts > kMaxCounts)
        fail_input("the schema asks for several distinct items in more than {} places", kMaxCounts);
      is_kept = count_texts(automaton, automaton.start(state), 0, count) >= count;
      automaton.clear();
    }
    if (!is_kept) fail_input("{}", failure);
  }
}

}  // namespace shoal::grammar
