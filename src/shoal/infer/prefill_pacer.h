// Sizes the chunks of prompts by time, so that streams are not stalled by what shares their steps.
#pragma once

#include <cstdint>

namespace shoal {

// It learns from the steps that it is told of, so it suits any model and machine.
class PrefillPacer {
 public:
  // A step in which that many streams got a token each, and that had nothing else.
  void record_decoding(int64_t streams, double seconds);
  // A step with `tokens` of prompts, which reached `position`.
  void record_prefill(int64_t tokens, int64_t position, double seconds);

  // How many tokens of prompts, from `position` on, may share a step with that many streams. 0 asks for one
  // step without any, to learn its time.
  int64_t chunk(int64_t streams, int64_t position) const;

  // How long a step's masks may take to work out, before the other constrained answers wait for the next.
  double mask_seconds() const;

 private:
  int64_t streams_ = 0;       // for which the usual time holds
  double usual_seconds_ = 0;  // of a step without prompts
  double token_seconds_ = 0;  // that a prompt's token adds
  int64_t position_ = 0;      // where it did
};

}  // namespace shoal
