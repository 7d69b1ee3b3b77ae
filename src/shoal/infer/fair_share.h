// Whose turn it is, and who makes way. Groups of requests share the batch evenly, whatever their sizes.
#pragma once

#include <functional>
#include <map>

#include "shoal/infer/sequence.h"

namespace shoal {

// Shortest first, but a prompt is overtaken by no more than this many times its own length.
constexpr int64_t kPatience = 2;

// Holds for as long as no sequence joins or leaves `running`, which is in the order of admission.
class FairShare {
 public:
  using Place = Sequences::iterator;

  explicit FairShare(Sequences& running);

  // Of the group that has the fewest running, and then the earliest deadline. `waiting` is not empty.
  Place next_of(Sequences& waiting) const;

  // The youngest of the largest group, among those that `may_go`. One must.
  Place most_spared(const std::function<bool(const Sequence&)>& may_go) const;

  // Who gives its place to `newcomer`, if any does: one of a group that would still have as many as the
  // newcomer's, or else one whose turn is over.
  std::optional<Place> displaced_by(const Sequence& newcomer) const;

 private:
  int64_t share_of(const Sequence& sequence) const;

  Sequences& running_;
  std::map<uint64_t, int64_t> shares_;  // how many of each group are running
};

}  // namespace shoal
