// The sequences of a decoding step, as they travel between ranks.
#pragma once

#include "shoal/infer/decoder.h"

namespace shoal {

// A SequenceStep with what it points to.
struct SentStep {
  std::vector<int32_t> tokens, targets;
  PageLists pages;
  std::optional<Draw> draw;
  int32_t position = 0;
  int32_t adapter = 0;
  int32_t pool = 0;
  bool log_prob = false;
  int64_t alternatives = 0;
  int32_t length = 0;
  bool is_guess = false;
  int32_t state_before = -1;

  // Without `samples`, a draw is only said to be there: most ranks need no more.
  static SentStep of(const SequenceStep& step, bool samples);
  SequenceStep view() const;
};

}  // namespace shoal
