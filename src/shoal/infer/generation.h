// One request's answer as it grows: what to draw next, what text each token adds, and when it is over.
#pragma once

#include "shoal/infer/decoder.h"
#include "shoal/infer/guesser.h"
#include "shoal/infer/stop_strings.h"
#include "shoal/text/tokenizer.h"

namespace shoal {

// What a request must keep within.
struct RequestLimits {
  int64_t context = 0;
  int64_t vocabulary = 0;
  int64_t adapters = 0;
  std::optional<Tokenizer> tokenizer;  // without one there is no text

  // Throws InputError.
  void check(const Request& request) const;
};

class Generation {
 public:
  Generation(Request request, const RequestLimits& limits);

  const Request& request() const { return request_; }
  // The prompt, then the answer so far.
  std::span<const int32_t> tokens() const { return tokens_; }
  // The first tokens, whose keys and values may come from elsewhere because their logits are not needed.
  std::span<const int32_t> reusable() const;

  // The step over `count` tokens from `position`, but for its pages. It points into this object.
  SequenceStep plan(int64_t position, int64_t count);
  // Takes that step's result. There is no event while the prompt is unfinished.
  std::optional<Event> accept(const SequenceStep& step, StepResult result);

  // To run beside a step that draws a token: one for each token that is guessed to follow, which is just the
  // step that plain decoding would make if the guesses so far came true. See NgramGuesser for the arguments.
  // Where that has no guess, `draft`, if given, is asked for one token after another.
  using Draft = std::function<std::optional<int32_t>(std::span<const int32_t> guessed, const Draw& draw)>;
  std::vector<SequenceStep> plan_guesses(SequenceStep step, int64_t most, double least_chance,
                                         const Draft& draft = {});
  // Whether such a step's guess has just come true, so that its result is to be accepted.
  bool confirms(const SequenceStep& guess) const;

 private:
  void prepare_draw();
  void apply_constraint();
  // Whether they force a token.
  bool apply_rules(std::span<const int32_t> tokens, Draw& draw) const;
  std::optional<Draw> draw_after(std::span<const int32_t> guessed, const Sampler& sampler) const;
  void append(ScoredToken chosen, Event& event);

  Request request_;
  int64_t vocabulary_;
  int64_t most_tokens_;
  std::vector<int32_t> tokens_;
  Sampler sampler_;
  Draw draw_;
  NgramGuesser guesser_;
  std::vector<int32_t> guessed_;
  std::vector<Draw> guess_draws_;
  bool is_forced_ = false;  // by the rules, so that a stop token does not mean that the answer is whole
  std::string constraint_error_;
  std::vector<ScoredToken> prompt_scores_;
  int64_t scored_;  // tokens of the prompt that have a score or need none
  std::optional<StreamDecoder> text_;
  std::map<int32_t, std::string> shown_;
  StopStrings stop_strings_;
};

}  // namespace shoal
