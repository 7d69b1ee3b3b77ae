#include "shoal/infer/sequence.h"

#include <algorithm>
#include <numeric>

namespace shoal {

Sequence::Sequence(Decoder& decoder) : decoder_(decoder), pages_(decoder.pages()) {
  std::iota(pages_.begin(), pages_.end(), 0);
}

ChosenToken Sequence::next(std::span<const int32_t> history, const Sampling& sampling) {
  // Enough rows for products to run at full speed, and few enough to bound the activations.
  constexpr size_t kPrefillChunk = 512;
  cached_.erase(std::mismatch(cached_.begin(), cached_.end(), history.begin(), history.end() - 1).first,
                cached_.end());
  std::vector<ChosenToken> chosen;
  while (chosen.empty()) {
    const size_t end = std::min(cached_.size() + kPrefillChunk, history.size());
    SequenceStep step{.tokens = history.first(end).subspan(cached_.size()),
                      .position = static_cast<int32_t>(cached_.size()),
                      .pages = std::span(pages_).first((end - 1) / decoder_.page_size() + 1)};
    if (end == history.size()) step.draw = next_draw(sampling, history);
    chosen = decoder_.step({&step, 1});
    cached_.insert(cached_.end(), step.tokens.begin(), step.tokens.end());
  }
  return chosen.front();
}

}  // namespace shoal
