// What is asked of a scheduler or an engine, and what comes back.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "shoal/infer/sampling.h"
#include "shoal/infer/token_constraint.h"

namespace shoal {

constexpr int32_t kNoAdapter = -1;
constexpr int64_t kMostAlternatives = 20;

// For several answers to one prompt, make several requests with different seeds: they share its cache.
struct Request {
  std::vector<int32_t> prompt;
  int32_t adapter = 0;  // in the order they were added to the model, or kNoAdapter; 0 is fine if it has none
  Sampling sampling;
  std::shared_ptr<TokenConstraint> constraint;  // optional; never shared with another request

  uint64_t group = 0;      // requests with the same number share the batch as if they were one
  std::string cache_salt;  // prefixes are reused only among requests with the same

  // The answer also ends where the context does. 0 only scores the prompt.
  int64_t max_tokens = 16;
  int64_t min_tokens = 0;            // before this many, no stop token is drawn and no stop string counts
  std::vector<int32_t> stop_tokens;  // such a token is reported, but adds no text
  std::vector<std::string> stop_strings;  // the text is cut before the first of these
  bool ignore_eos = false;                // goes on past the stop tokens

  std::vector<int32_t> shown_tokens;  // the special tokens that add their text
  bool continues_prompt = false;      // the text goes on from the prompt's, so a leading space is kept

  bool log_probs = false;         // of the generated tokens
  bool prompt_log_probs = false;  // such a prompt is computed whole, whatever is cached
  int64_t alternatives = 0;       // how many of the likeliest tokens come with each log-probability
};

struct Alternative {
  int32_t token = 0;
  float log_prob = 0;
};

// Log-probabilities are the model's own: before temperature, penalties, bias and constraints.
struct ScoredToken {
  int32_t token = 0;
  float log_prob = 0;                     // 0 unless asked for
  std::vector<Alternative> alternatives;  // likeliest first
};

enum class Finish : uint8_t { none, stop, length, cancelled, error };

// A request gets an event for each token generated. Its last event, and no other, has a `finish`.
struct Event {
  std::optional<ScoredToken> token;  // absent if it ends without one: max_tokens 0, cancelled, an error
  // Whole UTF-8 characters. What may be the start of a stop string is held back until that is known.
  std::string text;
  // In the first event, if asked for: the prompt's tokens from the second on.
  std::vector<ScoredToken> prompt_scores;
  int64_t cached_tokens = 0;  // of the prompt, that did not have to be computed
  Finish finish = Finish::none;
  std::string stop_string;  // with Finish::stop, if that is what ended it
  std::string error;        // with Finish::error
};

}  // namespace shoal
