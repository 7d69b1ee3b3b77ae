#include "shoal/infer/generation.h"

#include <algorithm>
#include <cmath>

#include "shoal/base/error.h"

namespace shoal {
namespace {

constexpr auto kNotFinite =
    "the model's logits are not finite: its weights are damaged, or its training diverged";

void check_setting(std::string_view name, float value, bool is_in_range, std::string_view range) {
  if (!std::isfinite(value) || !is_in_range) fail_input("{} must be {}, not {}", name, range, value);
}

void check_sampling(const Sampling& sampling, int64_t vocabulary) {
  check_setting("temperature", sampling.temperature, sampling.temperature >= 0, "0 or more");
  check_setting("top_p", sampling.top_p, sampling.top_p >= 0 && sampling.top_p <= 1, "from 0 to 1");
  check_setting("min_p", sampling.min_p, sampling.min_p >= 0 && sampling.min_p <= 1, "from 0 to 1");
  check_setting("repetition_penalty", sampling.repetition_penalty, sampling.repetition_penalty > 0,
                "above 0");
  check_setting("presence_penalty", sampling.presence_penalty, true, "finite");
  check_setting("frequency_penalty", sampling.frequency_penalty, true, "finite");
  if (sampling.top_k < 0) fail_input("top_k must be 0 or more, not {}", sampling.top_k);
  for (const auto& [token, bias] : sampling.logit_bias) {
    check_setting("a logit_bias", bias, true, "finite");
    if (token < 0 || token >= vocabulary)
      fail_input("logit_bias names token {}, but the model has only {} tokens", token, vocabulary);
  }
}

void check_rules(const TokenRules& rules, int64_t vocabulary) {
  const auto check = [&](std::string_view key, std::span<const int32_t> tokens) {
    if (tokens.empty() || std::ranges::max(tokens) < vocabulary) return;
    fail_input("generation_config.json's {} names token {}, but the model has only {} tokens", key,
               std::ranges::max(tokens), vocabulary);
  };
  for (const auto& [sequence, bias] : rules.sequence_bias) check("sequence_bias", sequence);
  check("forced_bos_token_id", rules.forced_bos);
  check("forced_eos_token_id", rules.forced_eos);
}

// With the model's own stop strings. A special token adds no text, so one that spells it stops on the token.
Request with_model_stops(Request request, const std::optional<Tokenizer>& tokenizer) {
  if (!request.sampling.rules || !tokenizer) return request;
  for (const std::string& stop : request.sampling.rules->stop_strings) {
    request.stop_strings.push_back(stop);
    const std::optional<TokenId> token = tokenizer->token_id(stop);
    if (token && tokenizer->is_special(*token)) request.stop_tokens.push_back(*token);
  }
  return request;
}

Request with_min_tokens(Request request) {
  if (request.min_tokens == 0) return request;
  TokenRules rules = request.sampling.rules ? *request.sampling.rules : TokenRules();
  rules.min_new_tokens = request.min_tokens;
  request.sampling.rules = std::make_shared<const TokenRules>(std::move(rules));
  return request;
}

int64_t most_tokens_of(const Request& request, int64_t context) {
  const int64_t limit =
      request.sampling.max_length > 0 ? std::min(request.sampling.max_length, context) : context;
  return std::min(std::ssize(request.prompt) + std::min(request.max_tokens, limit), limit);
}

void trim_mask(std::span<uint32_t> mask, int64_t vocabulary) {
  if (vocabulary % 32 != 0) mask.back() &= (1U << (vocabulary % 32)) - 1;
}

bool allows_nothing(std::span<const uint32_t> mask) {
  return std::ranges::all_of(mask, [](uint32_t word) { return word == 0; });
}

}  // namespace

void RequestLimits::check(const Request& request) const {
  const int64_t length = std::ssize(request.prompt);
  if (length == 0) fail_input("the prompt is empty");
  if (request.max_tokens < 0) fail_input("max_tokens must be 0 or more, not {}", request.max_tokens);
  if (length + std::min<int64_t>(request.max_tokens, 1) > context) {
    fail_input("the prompt has {} tokens, which leaves no room for an answer in the context of {}", length,
               context);
  }
  for (const int32_t token : request.prompt) {
    if (token < 0 || token >= vocabulary)
      fail_input("the prompt has token id {}, but the model has only {} tokens", token, vocabulary);
  }
  if (request.adapter < kNoAdapter || request.adapter >= std::max<int64_t>(adapters, 1)) {
    fail_input("there is no adapter {}; the model has {}", request.adapter, adapters);
  }
  if (request.alternatives < 0 || request.alternatives > kMostAlternatives) {
    fail_input("a log-probability comes with 0 to {} alternatives, not {}", kMostAlternatives,
               request.alternatives);
  }
  for (const std::string& stop : request.stop_strings) {
    if (!tokenizer) fail_input("stop strings need a tokenizer");
    if (stop.empty() || (stop[0] & 0xc0) == 0x80)
      fail_input("a stop string must start with a whole character");
  }
  check_sampling(request.sampling, vocabulary);
  if (request.sampling.rules) check_rules(*request.sampling.rules, vocabulary);
  if (request.sampling.max_length > 0 && length >= request.sampling.max_length) {
    fail_input(
        "the prompt has {} tokens, and generation_config.json's max_length is {}; give max_tokens instead",
        length, request.sampling.max_length);
  }
}

Generation::Generation(Request request, const RequestLimits& limits)
    : request_(with_min_tokens(with_model_stops(std::move(request), limits.tokenizer))),
      vocabulary_(limits.vocabulary),
      most_tokens_(most_tokens_of(request_, limits.context)),
      tokens_(request_.prompt),
      sampler_(request_.sampling, tokens_),
      scored_(request_.prompt_log_probs ? 1 : std::ssize(tokens_)),
      stop_strings_(request_.stop_strings) {
  if (!limits.tokenizer) return;
  text_.emplace(*limits.tokenizer, /*skip_special=*/true,
                request_.continues_prompt ? tokens() : std::span<const int32_t>());
  for (const int32_t token : request_.shown_tokens) shown_[token] = limits.tokenizer->token_bytes(token);
}

std::span<const int32_t> Generation::reusable() const {
  return tokens().first((scored_ < std::ssize(request_.prompt) ? scored_ : std::ssize(tokens_)) - 1);
}

SequenceStep Generation::plan(int64_t position, int64_t count) {
  SequenceStep step{.tokens = tokens().subspan(position, count),
                    .position = static_cast<int32_t>(position),
                    .adapter = request_.adapter,
                    .log_prob = request_.log_probs,
                    .alternatives = request_.alternatives,
                    .length = static_cast<int32_t>(tokens_.size())};
  const int64_t end = position + count;
  const int64_t last_target = std::min(end, std::ssize(request_.prompt) - 1);
  if (scored_ <= last_target) step.targets = tokens().subspan(position + 1, last_target - position);
  if (end == std::ssize(tokens_) && end < most_tokens_) {
    prepare_draw();
    step.draw = &draw_;
  }
  return step;
}

void Generation::prepare_draw() {
  draw_ = sampler_.next_draw();
  if (request_.constraint) apply_constraint();
  if (request_.sampling.rules) is_forced_ = apply_rules(tokens_, draw_);
}

void Generation::apply_constraint() {
  draw_.allowed.resize(mask_words(vocabulary_));
  try {
    request_.constraint->allow(draw_.allowed);
  } catch (const std::exception& error) {
    constraint_error_ = error.what();
    return;
  }
  trim_mask(draw_.allowed, vocabulary_);
  if (allows_nothing(draw_.allowed))
    constraint_error_ = "no token of this model can continue the answer in the form asked for";
}

bool Generation::apply_rules(std::span<const int32_t> tokens, Draw& draw) const {
  const TokenRules& rules = *request_.sampling.rules;
  for (const auto& [token, bias] : rules.biases(tokens)) {
    const auto same = std::ranges::find(draw.adjustments, token, &LogitAdjustment::token);
    (same != draw.adjustments.end() ? *same : draw.adjustments.emplace_back(LogitAdjustment{token})).bias +=
        bias;
  }
  const AnswerSoFar answer{tokens, std::ssize(request_.prompt), std::ssize(tokens) + 1 == most_tokens_,
                           request_.stop_tokens};
  const std::span<const int32_t> forced = rules.forced(answer);
  const TokenRules::Tokens banned = forced.empty() ? rules.banned(answer) : TokenRules::Tokens();
  if (forced.empty() && banned.empty()) return false;
  std::vector<uint32_t> mask(mask_words(vocabulary_), forced.empty() ? ~0U : 0U);
  trim_mask(mask, vocabulary_);
  for (const int32_t token : forced) mask[token / 32] |= 1U << (token % 32);
  for (const int32_t token : banned) {
    if (token < vocabulary_) mask[token / 32] &= ~(1U << (token % 32));
  }
  for (size_t word = 0; word < draw.allowed.size(); ++word) mask[word] &= draw.allowed[word];
  // The form that the request asks for comes before the model's habits.
  if (!allows_nothing(mask)) draw.allowed = std::move(mask);
  return !forced.empty();
}

// Nothing where plain decoding would do more than draw.
std::optional<Draw> Generation::draw_after(std::span<const int32_t> guessed, const Sampler& sampler) const {
  Draw draw = sampler.next_draw();
  if (request_.constraint) {
    draw.allowed.resize(mask_words(vocabulary_));
    try {
      if (!request_.constraint->allow_after(guessed, draw.allowed)) return std::nullopt;
    } catch (const std::exception&) {
      return std::nullopt;
    }
    trim_mask(draw.allowed, vocabulary_);
    if (allows_nothing(draw.allowed)) return std::nullopt;
  }
  if (!request_.sampling.rules) return draw;
  std::vector<int32_t> supposed = tokens_;
  supposed.insert(supposed.end(), guessed.begin(), guessed.end());
  if (apply_rules(supposed, draw)) return std::nullopt;
  return draw;
}

std::vector<SequenceStep> Generation::plan_guesses(SequenceStep step, int64_t most, double least_chance,
                                                   const Draft& draft) {
  most = std::min(most, most_tokens_ - 1 - std::ssize(tokens_));
  if (most <= 0 || is_forced_ || !constraint_error_.empty()) return {};
  const std::span<const int32_t> copied = guesser_.guess(tokens_, most, least_chance);
  if (copied.empty() && !draft) return {};
  if (!copied.empty()) most = std::ssize(copied);
  // The steps point into both.
  guessed_.resize(most);
  guess_draws_.resize(most);
  const std::span<const int32_t> guessed = guessed_;
  Sampler sampler = sampler_;
  std::vector<SequenceStep> steps;
  for (int64_t i = 0; i < most; ++i) {
    const std::optional<int32_t> token = copied.empty() ? draft(guessed.first(i), *step.draw) : copied[i];
    if (!token) break;
    sampler.accept(guessed_[i] = *token);
    std::optional<Draw> draw = draw_after(guessed.first(i + 1), sampler);
    if (!draw) break;
    guess_draws_[i] = std::move(*draw);
    step.tokens = guessed.subspan(i, 1);
    step.position = step.length++;
    step.draw = &guess_draws_[i];
    step.targets = {};
    step.is_guess = true;
    steps.push_back(step);
  }
  return steps;
}

bool Generation::confirms(const SequenceStep& guess) const {
  return std::ssize(tokens_) == guess.length && tokens_.back() == guess.tokens.front();
}

std::optional<Event> Generation::accept(const SequenceStep& step, StepResult result) {
  const auto failure = [](std::string error) {
    return Event{.finish = Finish::error, .error = std::move(error)};
  };
  int64_t position = step.position;
  for (ScoredToken& score : result.scores) {
    if (++position < scored_) continue;  // it was scored before a pre-emption
    if (score.token < 0) return failure(kNotFinite);
    prompt_scores_.push_back(std::move(score));
    ++scored_;
  }
  if (step.position + step.tokens.size() < tokens_.size()) return std::nullopt;

  Event event{.prompt_scores = std::exchange(prompt_scores_, {}), .finish = Finish::length};
  if (!result.chosen) return event;
  if (!constraint_error_.empty()) return failure(constraint_error_);
  if (result.chosen->token < 0) return failure(kNotFinite);
  try {
    append(std::move(*result.chosen), event);
  } catch (const std::exception& error) {
    return failure(error.what());
  }
  return event;
}

void Generation::append(ScoredToken chosen, Event& event) {
  const int32_t token = chosen.token;
  event.token = std::move(chosen);
  tokens_.push_back(token);
  sampler_.accept(token);
  const std::vector<int32_t>& stops = request_.stop_tokens;
  const bool is_stop = !request_.ignore_eos && std::ranges::find(stops, token) != stops.end();
  if (!is_stop && request_.constraint) request_.constraint->accept(token);
  if (!is_stop && text_) {
    const auto shown = shown_.find(token);
    event.text = shown != shown_.end() ? text_->finish() + shown->second : text_->push(token);
    if (std::ssize(tokens_) - std::ssize(request_.prompt) > request_.min_tokens)
      event.text = stop_strings_.push(event.text);
  }
  if (!is_stop && stop_strings_.found().empty() && std::ssize(tokens_) < most_tokens_) {
    event.finish = Finish::none;
    return;
  }
  if (text_) event.text += stop_strings_.push(text_->finish());
  event.text += stop_strings_.finish();
  event.stop_string = stop_strings_.found();
  event.finish = (is_stop && !is_forced_) || !event.stop_string.empty() ? Finish::stop : Finish::length;
}

}  // namespace shoal
