// A request as a scheduler holds it.
#pragma once

#include <list>

#include "shoal/infer/drafter.h"
#include "shoal/infer/generation.h"
#include "shoal/infer/sequence_state.h"

namespace shoal {

// The caller's name for a request.
using RequestId = uint64_t;

struct Sequence {
  RequestId id;
  Generation generation;
  SequenceState state;
  int32_t pool = 0;
  std::optional<int64_t> cached;  // of the prompt, when it was first admitted
  Drafter::Track draft;

  int64_t deadline = 0;     // on a clock of tokens computed; prompts go earliest first
  int64_t turn_end = 0;     // the length from which it may have to give its place to one that waits
  int64_t last_launch = 0;  // the number of the last step that it was part of

  uint64_t group() const { return generation.request().group; }
  int64_t length() const { return std::ssize(generation.tokens()); }
  // Tokens that no step has taken yet.
  int64_t due() const { return length() - state.length; }
  bool is_in_prompt() const { return due() > 1; }
};

using Sequences = std::list<Sequence>;

}  // namespace shoal
