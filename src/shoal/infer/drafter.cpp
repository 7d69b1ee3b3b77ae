#include "shoal/infer/drafter.h"

#include <algorithm>
#include <cmath>

#include "shoal/infer/options.h"

namespace shoal {

Drafter::Drafter(std::unique_ptr<StepRunner> runner, int64_t context, double cost)
    : runner_(std::move(runner)),
      cache_(runner_->capacity().layout, SchedulerOptions().idle_tokens),
      context_(context),
      cost_(cost) {}

void Drafter::learn(Track& track, std::span<const int32_t> tokens) {
  constexpr double kWeightOfNews = 0.08;
  // A draft that has been given up is tried again now and then, as the text may have changed.
  constexpr double kHopeEachToken = 0.002;
  if (track.guesses_.empty()) track.chance_ = std::min(track.chance_ + kHopeEachToken, 1.0);
  int64_t position = track.position_;
  for (const auto& [token, level] : std::exchange(track.guesses_, {})) {
    if (position == std::ssize(tokens)) break;
    const bool is_right = tokens[position++] == token;
    for (double* chance : {&track.chance_, &track.chances_[level]})
      *chance += kWeightOfNews * ((is_right ? 1 : 0) - *chance);
    if (!is_right) break;
  }
  track.position_ = std::ssize(tokens);
  track.all_right_ = 1;
}

std::optional<int32_t> Drafter::guess(Track& track, std::span<const int32_t> tokens,
                                      std::span<const int32_t> guessed, const Draw& draw,
                                      double worth_drafting, double worth_trying) {
  if (guessed.empty()) learn(track, tokens);
  if (track.all_right_ * track.chance_ < worth_drafting ||
      std::ssize(tokens) + std::ssize(guessed) > context_)
    return std::nullopt;
  std::vector<int32_t> sequence(tokens.begin(), tokens.end());
  sequence.insert(sequence.end(), guessed.begin(), guessed.end());
  const std::optional<ScoredToken> drawn = draw_after(track, std::move(sequence), std::ssize(tokens), draw);
  if (!drawn || drawn->token < 0) return std::nullopt;
  const size_t level =
      std::min(static_cast<size_t>(std::exp(drawn->log_prob) * Track::kLevels), Track::kLevels - 1);
  track.guesses_.push_back({drawn->token, level});
  track.all_right_ *= track.chances_[level];
  return track.all_right_ < worth_trying ? std::nullopt : std::optional(drawn->token);
}

// Nothing if the cache is full. The first `known` tokens are not guessed.
std::optional<ScoredToken> Drafter::draw_after(Track& track, std::vector<int32_t> sequence, int64_t known,
                                               const Draw& draw) {
  SequenceState& state = track.state_;
  const int64_t total = std::ssize(sequence);
  const int64_t most_step = std::min(SchedulerOptions().step_tokens, cache_.longest_step());
  const std::span<const int32_t> reusable = std::span(sequence).first(total - 1);
  if (state.length > 0) {
    cache_.cut_back(state, {reusable.begin(), std::ranges::mismatch(reusable, track.cached_).in1});
  } else if (!cache_.start(state, reusable, total, most_step, 0)) {
    return std::nullopt;
  }
  const std::span<const int32_t> tokens = track.cached_ = std::move(sequence);
  std::optional<ScoredToken> drawn;
  while (state.length < total) {
    const int64_t position = state.length;
    const int64_t count = std::min(most_step, total - position);
    if (!cache_.extend(state, count, total)) {
      release(track);
      return std::nullopt;
    }
    const SequenceStep step{.tokens = tokens.subspan(position, count),
                            .position = static_cast<int32_t>(position),
                            .pages = state.pages,
                            .draw = state.length == total ? &draw : nullptr,
                            .log_prob = true,
                            .length = static_cast<int32_t>(total)};
    runner_->start({&step, 1});
    drawn = runner_->finish().front().chosen;
    cache_.snapshot(state, tokens.first(known));
  }
  return drawn;
}

void Drafter::release(Track& track) {
  cache_.cut_back(track.state_, {});
  track.cached_.clear();
  track.guesses_.clear();
}

}  // namespace shoal
