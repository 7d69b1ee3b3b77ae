// The rotary frequencies that a config asks for.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "shoal/models/families.h"

namespace shoal {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

// Slows a frequency by `factor` to the extent `slowed`, from 0 to 1.
float blend(float frequency, double factor, double slowed) {
  slowed = std::clamp(slowed, 0.0, 1.0);
  return static_cast<float>(frequency * (1 - slowed + slowed / factor));
}

// Waves longer than the original context are slowed, short ones are kept, and those between are blended.
void scale_as_llama3(const JsonFields& rope, double original_context, nn::RotaryConfig& rotary) {
  const double factor = rope.positive("factor");
  const double low = rope.positive("low_freq_factor");
  const double high = rope.positive("high_freq_factor");
  if (high < low) rope.refuse("high_freq_factor", "it must not be below low_freq_factor");
  for (float& frequency : rotary.frequencies) {
    const double turns = original_context * frequency / kTurn;
    frequency = blend(frequency, factor, (high - turns) / std::max(high - low, 1e-9));
  }
}

// The same idea, but blended by index, and with the attention logits sharpened to match.
void scale_as_yarn(const JsonFields& rope, double original_context, double context, double theta,
                   nn::RotaryConfig& rotary) {
  const double factor = rope.positive("factor", context / original_context);
  const auto pairs = static_cast<double>(rotary.frequencies.size());
  const auto index_with_turns = [&](const char* key, double fallback) {
    const double turns = rope.is_set(key) ? rope.positive(key) : fallback;
    return pairs * std::log(original_context / (turns * kTurn)) / std::log(theta);
  };
  const bool truncate = rope.flag("truncate", true);
  const double fast = index_with_turns("beta_fast", 32);
  const double slow = index_with_turns("beta_slow", 1);
  const double low = std::max(truncate ? std::floor(fast) : fast, 0.0);
  const double high = std::min(truncate ? std::ceil(slow) : slow, 2 * pairs - 1);
  double index = 0;
  for (float& frequency : rotary.frequencies) {
    frequency = blend(frequency, factor, (index++ - low) / (high == low ? 0.001 : high - low));
  }

  const auto sharpening = [&](double weight) {
    return factor <= 1 ? 1 : 0.1 * weight * std::log(factor) + 1;
  };
  const bool has_weights = rope.is_set("mscale") && rope.is_set("mscale_all_dim");
  const double usual = has_weights
                           ? sharpening(rope.number("mscale")) / sharpening(rope.number("mscale_all_dim"))
                           : sharpening(1);
  rotary.scale = static_cast<float>(rope.number("attention_factor", usual));
}

}  // namespace

nn::RotaryConfig read_rotary(const JsonFields& fields, const ModelConfig& config, double default_theta) {
  const JsonFields rope = fields.object(fields.is_set("rope_scaling") ? "rope_scaling" : "rope_parameters");
  for (const JsonFields* holder : {&fields, &rope}) {
    if (holder->number("partial_rotary_factor", 1) != 1)
      holder->refuse("partial_rotary_factor", "only 1 is supported");
  }
  for (const char* key : {"full_attention", "sliding_attention", "mrope_section"}) {
    if (rope.has(key)) rope.refuse(key, "only one rotary embedding for all layers is supported");
  }

  const double theta = rope.positive("rope_theta", fields.positive("rope_theta", default_theta));
  nn::RotaryConfig rotary;
  for (int64_t i = 0; i < config.head_dim; i += 2) {
    // In f32, as the models were trained: far positions magnify the last bit.
    const float exponent = static_cast<float>(i) / static_cast<float>(config.head_dim);
    rotary.frequencies.push_back(1 / std::pow(static_cast<float>(theta), exponent));
  }

  const std::string kind_key = rope.has("rope_type") ? "rope_type" : "type";
  const std::string kind = rope.text(kind_key, "default");
  const auto context = static_cast<double>(config.context);
  const std::string original_key = "original_max_position_embeddings";
  const double original_context = fields.positive(original_key, rope.positive(original_key, context));
  if (kind == "linear") {
    for (float& frequency : rotary.frequencies) frequency = blend(frequency, rope.positive("factor"), 1);
  } else if (kind == "llama3") {
    scale_as_llama3(rope, original_context, rotary);
  } else if (kind == "yarn") {
    scale_as_yarn(rope, original_context, context, theta, rotary);
  } else if (kind != "default") {
    rope.refuse(kind_key, "the supported kinds are default, linear, llama3 and yarn");
  }
  return rotary;
}

}  // namespace shoal
