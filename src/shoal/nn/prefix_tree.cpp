#include "shoal/nn/prefix_tree.h"

#include <algorithm>
#include <tuple>

namespace shoal {
namespace {

// A branch costs attention a little, so a start is shared only if it has this many tokens, and this part of
// all.
constexpr size_t kLeastSharedTokens = 4;
constexpr size_t kLeastSharedPart = 32;

}  // namespace

size_t PrefixTree::Segment::common_with(const Segment& other) const {
  if (rope != other.rope || positions.front() != other.positions.front()) return 0;
  const auto common = static_cast<size_t>(std::ranges::mismatch(inputs, other.inputs).in1 - inputs.begin());
  return std::ranges::mismatch(targets.first(common), other.targets).in1 - targets.begin();
}

bool PrefixTree::Segment::operator<(const Segment& other) const {
  const size_t common = common_with(other);
  const auto key = [common](const Segment& of) {
    const bool goes_on = common < of.inputs.size();
    return std::tuple(of.rope, of.positions.front(), goes_on, goes_on ? of.inputs[common] : 0,
                      goes_on ? of.targets[common] : 0);
  };
  return key(*this) < key(other);
}

void PrefixTree::add(std::span<const Example> examples) {
  for (const Example& example : examples) add(example);
}

void PrefixTree::add(const Example& example) {
  const auto& positions = example.positions;
  for (size_t first = 0, end = 0; first < positions.size(); first = end) {
    end = std::ranges::find(std::span(positions).subspan(first + 1), 0) - std::span(positions).begin();
    const auto part = [&](const std::vector<int32_t>& all) {
      return std::span(all).subspan(first, end - first);
    };
    const int32_t length = sequence_length(example, end - 1);
    add({std::ranges::count_if(sharing_.short_rope_lengths, [&](int64_t most) { return length > most; }),
         part(example.inputs), part(example.targets), part(positions), std::ssize(rows_)});
  }
}

// In sorted order, what has most in common with a segment is beside it.
void PrefixTree::add(const Segment& segment) {
  size_t shared = 0;
  int64_t source = 0;
  if (sharing_.is_on) {
    const auto next = segments_.lower_bound(segment);
    for (const auto other : {next, next == segments_.begin() ? next : std::prev(next)}) {
      const size_t common = other == segments_.end() ? 0 : segment.common_with(*other);
      if (common > shared) std::tie(shared, source) = std::pair(common, other->first_token);
    }
    segments_.insert(next, segment);
  }
  if (shared < std::max(kLeastSharedTokens, segment.inputs.size() / kLeastSharedPart)) shared = 0;
  for (size_t i = 0; i < segment.inputs.size(); ++i) {
    const int64_t row = i < shared ? rows_[source + i] : size_++;
    rows_.push_back(row);
  }
}

}  // namespace shoal
