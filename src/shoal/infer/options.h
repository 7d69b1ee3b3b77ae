// The sizes that a scheduler works within, and the counts it keeps.
#pragma once

#include <cstdint>
#include <optional>

#include "shoal/models/config.h"
#include "shoal/nn/kv_cache.h"

namespace shoal {

struct SchedulerOptions {
  DType precision = DType::f32;    // of the activations
  std::optional<CacheType> cache;  // by default the same as `precision`
  int64_t cache_tokens = 0;        // for all requests of a pool together; 0 for one whole context
  int64_t context = 0;             // the most tokens of a prompt and its answer; 0 for the model's
  int64_t page_size = 32;          // tokens; prefixes are reused in whole pages
  int64_t step_tokens = 512;       // the most for a pool in a step; more is no faster
  int64_t max_running = 64;        // requests that hold pages
  // Once this many tokens that no request holds are kept for reuse, the oldest make way before memory that
  // was never used is touched.
  int64_t idle_tokens = 16384;
  // Whether a step with few requests also tries guesses of their next tokens. The answers are the same.
  bool speculates = false;
  // The most rows of a step with guesses. Up to 16, the CPU's products give each row the bits that it has
  // alone.
  int64_t guessing_rows = 16;
  // For a server. While others wait, an answer keeps its place for this many tokens, or for as many as had to
  // be computed to start it. 0 is for as long as it takes.
  int64_t turn_tokens = 0;
  // For a server. Steps are timed, and a prompt's chunks are cut so as not to stall the streams.
  bool paces_prompts = false;
};

// Under recurrent layers each guess needs a state of its own, so a step has no more than this.
constexpr int64_t kGuessedStates = 6;

// Of each pool. Layers with one window are a group. Full attention comes first, with pages for all of
// cache_tokens; a sliding window has no more than max_running requests and a step can use. Recurrent layers
// come last.
KvLayout cache_layout(const ModelConfig& config, const SchedulerOptions& options);

// The most tokens of a prompt and its answer: the least of the model's, the option's and the cache's.
int64_t longest_context(const ModelConfig& config, const SchedulerOptions& options);

// A value for cache_tokens: enough for max_running whole contexts, or else what `bytes` hold.
int64_t cache_tokens_within(uint64_t bytes, const ModelConfig& config, SchedulerOptions options);

struct SchedulerStats {
  // Now.
  int64_t waiting = 0;
  int64_t running = 0;
  int64_t pages = 0;       // of all groups of layers
  int64_t used_pages = 0;  // by requests; the others are free, though they may hold prefixes for reuse
  // Since the start.
  int64_t steps = 0;
  int64_t prompt_tokens = 0;  // of requests that have started
  int64_t cached_tokens = 0;  // those of them that were reused
  int64_t generated_tokens = 0;
  int64_t guessed_tokens = 0;
  int64_t right_guesses = 0;
  int64_t preemptions = 0;
  int64_t finished = 0;  // by a stop or by length
  int64_t cancelled = 0;
  int64_t failed = 0;
};

}  // namespace shoal
