// Speculative decoding's guesses from a draft model: a small one with the same tokens, and a cache of its
// own.
#pragma once

#include "shoal/infer/sequence_state.h"
#include "shoal/infer/step_runner.h"

namespace shoal {

class Drafter {
 public:
  // What it keeps of one answer, such as how often its guesses come true.
  class Track {
    friend class Drafter;
    static constexpr size_t kLevels = 4;

    struct Guess {
      int32_t token;
      size_t level;
    };

    SequenceState state_{0, 0};
    std::vector<int32_t> cached_;  // the state's tokens
    int64_t position_ = 0;         // of the first guess
    std::vector<Guess> guesses_;
    double all_right_ = 1;                                       // the chance of that
    double chance_ = 0.8;                                        // of any guess
    std::array<double, kLevels> chances_{0.3, 0.5, 0.75, 0.95};  // by the draft's own probability
  };

  // `cost` is that of its token, as a share of the served model's. Longer sequences than `context` get no
  // guess.
  Drafter(std::unique_ptr<StepRunner> runner, int64_t context, double cost);

  double cost() const { return cost_; }

  // The token after `tokens` and `guessed`, which are those that it has given since `tokens` last grew. It
  // draws as the served model will. The draft is run only if all of them are expected to be right with
  // `worth_drafting`, and its token is given only if they then are with `worth_trying`.
  std::optional<int32_t> guess(Track& track, std::span<const int32_t> tokens,
                               std::span<const int32_t> guessed, const Draw& draw, double worth_drafting,
                               double worth_trying);

  // Frees its pages.
  void release(Track& track);

 private:
  static void learn(Track& track, std::span<const int32_t> tokens);
  std::optional<ScoredToken> draw_after(Track& track, std::vector<int32_t> sequence, int64_t known,
                                        const Draw& draw);

  std::unique_ptr<StepRunner> runner_;
  CacheManager cache_;
  int64_t context_;
  double cost_;
};

}  // namespace shoal
