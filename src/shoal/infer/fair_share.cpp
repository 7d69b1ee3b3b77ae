#include "shoal/infer/fair_share.h"

#include <algorithm>

namespace shoal {

FairShare::FairShare(Sequences& running) : running_(running) {
  for (const Sequence& sequence : running) ++shares_[sequence.group()];
}

int64_t FairShare::share_of(const Sequence& sequence) const {
  const auto found = shares_.find(sequence.group());
  return found == shares_.end() ? 0 : found->second;
}

FairShare::Place FairShare::next_of(Sequences& waiting) const {
  return std::ranges::min_element(waiting, {}, [&](const Sequence& sequence) {
    return std::pair(share_of(sequence), sequence.deadline);
  });
}

FairShare::Place FairShare::most_spared(const std::function<bool(const Sequence&)>& may_go) const {
  auto chosen = running_.end();
  for (auto next = running_.begin(); next != running_.end(); ++next) {
    if (may_go(*next) && (chosen == running_.end() || share_of(*next) >= share_of(*chosen))) chosen = next;
  }
  return chosen;
}

std::optional<FairShare::Place> FairShare::displaced_by(const Sequence& newcomer) const {
  if (running_.empty()) return std::nullopt;
  const int64_t share = share_of(newcomer);
  if (const auto spared = most_spared([](const Sequence&) { return true; }); share_of(*spared) > share + 1)
    return spared;
  const auto oldest = std::ranges::find_if(running_, [&](const Sequence& sequence) {
    return share_of(sequence) > share && sequence.length() >= sequence.turn_end;
  });
  return oldest == running_.end() ? std::nullopt : std::optional(oldest);
}

}  // namespace shoal
