#include "shoal/serving/job.h"

#include <random>

#include "shoal/base/hash.h"

namespace shoal::serving {
namespace {

void check_room(const Request& request, int64_t context, const std::string& name) {
  const int64_t size = std::ssize(request.prompt);
  if (size == 0) throw ParameterError(name, fmt::format("'{}' has no tokens", name));
  if (size + std::min<int64_t>(request.max_tokens, 1) <= context) return;
  throw ParameterError(name,
                       fmt::format("the prompt has {} tokens, which leaves no room for an answer in the "
                                   "maximum context length of {}",
                                   size, context),
                       "context_length_exceeded");
}

// What the engine holds of an answer before its first token.
uint64_t starting_bytes(const Request& request, int64_t vocabulary) {
  constexpr uint64_t kFixed = 4096;
  constexpr uint64_t kForEachToken = 16;
  constexpr uint64_t kForEachAdjustment = 112;
  const Sampling& sampling = request.sampling;
  uint64_t bytes =
      kFixed + kForEachToken * request.prompt.size() + kForEachAdjustment * sampling.logit_bias.size();
  if (sampling.repetition_penalty != 1) bytes += kForEachAdjustment * request.prompt.size();
  if (sampling.rules || request.min_tokens > 0) bytes += vocabulary / 8;
  for (const std::string& stop : request.stop_strings) bytes += 2 * (stop.size() + 2 * sizeof(std::string));
  return bytes;
}

}  // namespace

// Log-probabilities are so large that a reply that cannot fit is refused before it is computed.
void Job::add_prompt(const Request& request, const std::string& name) {
  constexpr uint64_t kBytesOfScore = 160;
  check_room(request, context, name);
  const int64_t length = std::ssize(request.prompt);
  const int64_t scored = (request.prompt_log_probs ? length : 0) +
                         (request.log_probs && !streams ? std::min(request.max_tokens, context - length) : 0);
  const uint64_t scores = kBytesOfScore * scored * (request.alternatives + 1) * answers_per_prompt;
  memory.grow(answers_per_prompt * starting_bytes(request, options.vocabulary) + scores);
  reserved += scores;
  for (int64_t i = 0; i < answers_per_prompt; ++i) {
    Request& answer = requests.emplace_back(request);
    if (i > 0) answer.sampling.seed = random_bits(request.sampling.seed, i);
  }
}

uint64_t random_word() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

std::string random_id(std::string_view prefix) {
  return fmt::format("{}{:016x}{:016x}", prefix, random_word(), random_word());
}

}  // namespace shoal::serving
