#include "shoal/infer/sampling.h"

#include "shoal/base/hash.h"

namespace shoal {

Sampler::Sampler(Sampling sampling, std::span<const int32_t> prompt)
    : sampling_(std::move(sampling)), position_(prompt.size()) {
  for (const auto& [token, bias] : sampling_.logit_bias) adjusted_[token].bias += bias;
  if (sampling_.repetition_penalty == 1) return;
  for (const int32_t token : prompt) adjusted_[token].has_come = true;
}

Draw Sampler::next_draw() const {
  // 24 bits, so that rounding to f32 cannot give 1.
  const float uniform =
      static_cast<float>(random_bits(random_bits(sampling_.seed, 0), position_) >> 40) * 0x1p-24F;
  Draw draw{sampling_.temperature, sampling_.top_k, sampling_.top_p, sampling_.min_p, uniform};
  draw.adjustments.reserve(adjusted_.size());
  for (const auto& [token, history] : adjusted_) {
    const float taken = (history.in_answer > 0 ? sampling_.presence_penalty : 0) +
                        static_cast<float>(history.in_answer) * sampling_.frequency_penalty;
    draw.adjustments.push_back(
        {token, history.has_come ? sampling_.repetition_penalty : 1, history.bias - taken});
  }
  return draw;
}

void Sampler::accept(int32_t token) {
  ++position_;
  if (sampling_.repetition_penalty == 1 && sampling_.presence_penalty == 0 &&
      sampling_.frequency_penalty == 0)
    return;
  History& history = adjusted_[token];
  history.has_come = true;
  ++history.in_answer;
}

}  // namespace shoal
