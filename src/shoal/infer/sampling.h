// How the next token is chosen.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "shoal/infer/token_rules.h"

namespace shoal {

struct Sampling {
  float temperature = 0;  // 0 always takes the likeliest token
  int64_t top_k = 0;      // 0 is off
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;  // on every token of the prompt and the answer so far
  float presence_penalty = 0;    // taken once from the logit of each token of the answer so far
  float frequency_penalty = 0;   // taken once for each time it came
  std::vector<LogitBias> logit_bias;
  uint64_t seed = 0;
  std::shared_ptr<const TokenRules> rules;  // may be null
  int64_t max_length = 0;                   // of the prompt and the answer together; 0 is off
};

struct GenerationDefaults {
  Sampling sampling;
  int64_t max_tokens = 4096;  // a model that never stops should not fill a context of 100,000
};

// A change to one token's logit; see op::Sample.
struct LogitAdjustment {
  int32_t token = 0;
  float penalty = 1;
  float bias = 0;
};

constexpr int64_t mask_words(int64_t vocabulary) { return (vocabulary + 31) / 32; }

// Everything that decides one token, given the logits.
struct Draw {
  float temperature = 0;
  int64_t top_k = 0;
  float top_p = 1;
  float min_p = 0;
  float uniform = 0;
  std::vector<LogitAdjustment> adjustments;  // each token at most once
  std::vector<uint32_t> allowed;             // a bit for each token; empty allows all
};

// The draws of one answer. Each depends on the settings and the tokens so far, and on nothing else, such as
// what shares the batch.
class Sampler {
 public:
  Sampler(Sampling sampling, std::span<const int32_t> prompt);

  Draw next_draw() const;
  void accept(int32_t token);

 private:
  struct History {
    bool has_come = false;
    int32_t in_answer = 0;
    float bias = 0;
  };

  Sampling sampling_;
  uint64_t position_;
  std::map<int32_t, History> adjusted_;
};

}  // namespace shoal
