#include "shoal/infer/mesh/step_wire.h"

namespace shoal {

SentStep SentStep::of(const SequenceStep& step, bool samples) {
  SentStep sent{.tokens = {step.tokens.begin(), step.tokens.end()},
                .targets = {step.targets.begin(), step.targets.end()},
                .pages = {step.pages.begin(), step.pages.end()},
                .position = step.position,
                .adapter = step.adapter,
                .pool = step.pool,
                .log_prob = step.log_prob,
                .alternatives = step.alternatives,
                .length = step.length,
                .is_guess = step.is_guess,
                .state_before = step.state_before};
  if (step.draw != nullptr) sent.draw = samples ? *step.draw : Draw{};
  return sent;
}

SequenceStep SentStep::view() const {
  return {tokens, position, pages,    adapter,     draw ? &*draw : nullptr, log_prob, targets, alternatives,
          pool,   length,   is_guess, state_before};
}

}  // namespace shoal
