// Has the model of a job that trains or scores answer prompts, with its weights as they are.
#pragma once

#include "shoal/runtime/rank_group.h"
#include "shoal/score/rewards.h"

namespace shoal {

struct Answering {
  int64_t generations = 1;  // for each prompt
  float temperature = 0;
  uint64_t seed = 0;
  // Without --max-tokens, an answer is cut off once it is this many tokens longer than twice its target,
  // unless the model may be reasoning. It could not be right any more.
  std::optional<int64_t> slack;
};

class Answerer {
 public:
  // The group's set-up has an answer_context, unless nothing is asked.
  Answerer(std::shared_ptr<RankGroup> group, std::optional<TextCodec> codec, const std::atomic<bool>& stop)
      : group_(std::move(group)), codec_(std::move(codec)), stop_(stop) {}

  // The first prompt's answers, then the next one's. They depend on nothing that was asked before: the KV
  // cache lasts for one call. Nothing if stopped. Throws Error if an answer cannot be written, or RankLost.
  std::optional<std::vector<score::Attempt>> answer(std::span<const Example> prompts,
                                                    const Answering& how) const;

 private:
  std::shared_ptr<RankGroup> group_;
  std::optional<TextCodec> codec_;
  const std::atomic<bool>& stop_;
};

// The prompt and then the answer, whose tokens are the targets.
Example with_answer(const Example& prompt, std::span<const int32_t> answer);

}  // namespace shoal
