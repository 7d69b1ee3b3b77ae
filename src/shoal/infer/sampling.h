// How the next token is chosen.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "shoal/base/files.h"

namespace shoal {

struct LogitBias {
  int32_t token = 0;
  float bias = 0;
};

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
};

struct GenerationDefaults {
  Sampling sampling;
  int64_t max_tokens = 4096;  // a model that never stops should not fill a context of 100,000
};

// What a folder's generation_config.json asks for, as transformers reads it; greedy if there is none.
GenerationDefaults read_generation_defaults(const Path& folder);

// A change to one token's logit; see op::Sample.
struct LogitAdjustment {
  int32_t token = 0;
  float penalty = 1;
  float bias = 0;
};

// Everything that decides one token, given the logits.
struct Draw {
  Sampling sampling;
  float uniform = 0;
  std::vector<LogitAdjustment> adjustments;  // each token at most once
};

// The draw for the token after `history`. It depends on nothing else, such as what shares the batch.
Draw next_draw(const Sampling& sampling, std::span<const int32_t> history);

}  // namespace shoal
