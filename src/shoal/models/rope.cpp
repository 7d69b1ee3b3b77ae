#include "shoal/models/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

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
void scale_as_yarn(const JsonFields& rope, double original_context, double factor, double theta,
                   nn::RotaryConfig& rotary) {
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

void scale_as_longrope(const JsonFields& rope, double original, int64_t context, nn::RotaryConfig& rotary) {
  const auto divided = [&](const char* key) {
    const std::vector<double> divisors = rope.numbers(key);
    if (divisors.size() != rotary.frequencies.size() || std::ranges::min(divisors) <= 0)
      rope.refuse(key, "it must have a positive number for each frequency");
    std::vector<float> frequencies = rotary.frequencies;
    for (size_t i = 0; i < divisors.size(); ++i) frequencies[i] /= static_cast<float>(divisors[i]);
    return frequencies;
  };
  rotary.long_frequencies = divided("long_factor");
  rotary.frequencies = divided("short_factor");
  rotary.short_length = std::llround(original);
  if (rotary.long_frequencies == rotary.frequencies) rotary.long_frequencies.clear();
  const double factor = rope.positive("factor", static_cast<double>(context) / original);
  rotary.scale = static_cast<float>(
      rope.number("attention_factor", std::sqrt(1 + std::log(std::max(factor, 1.0)) / std::log(original))));
}

}  // namespace

Rope read_rope(const JsonFields& fields, const JsonFields& rope, double default_theta, int64_t head_dim,
               int64_t context, double share) {
  const std::string share_key = "partial_rotary_factor";
  const JsonFields& holder = rope.has(share_key) ? rope : fields;
  // Its pairs span the whole head, and only the first of them turn.
  const bool is_proportional = rope.text("rope_type", "") == "proportional";
  const double turning = is_proportional ? holder.positive(share_key, 1) : 1;
  if (!is_proportional && share == 1 && holder.number(share_key, 1) != 1)
    holder.refuse(share_key, "only 1 is supported");
  share = is_proportional ? 1 : holder.positive(share_key, std::min(share, 1.0));
  head_dim = static_cast<int64_t>(static_cast<double>(head_dim) * share);
  if (share > 1 || head_dim % 2 != 0 || head_dim == 0)
    holder.refuse(share_key, "it must leave an even part of a head");
  for (const char* key : {"full_attention", "sliding_attention"}) {
    if (rope.has(key)) rope.refuse(key, "only one rotary embedding for all layers is supported");
  }

  const double theta = rope.positive("rope_theta", default_theta);
  nn::RotaryConfig rotary;
  for (int64_t i = 0; i < head_dim; i += 2) {
    // In f32, as the models were trained: far positions magnify the last bit.
    const float exponent = static_cast<float>(i) / static_cast<float>(head_dim);
    rotary.frequencies.push_back(1 / std::pow(static_cast<float>(theta), exponent));
  }

  const std::string kind_key = rope.has("rope_type") ? "rope_type" : "type";
  const std::string kind = rope.text(kind_key, "default");
  const std::string original_key = "original_max_position_embeddings";
  const double original = fields.positive(original_key, rope.positive(original_key, context));
  Rope result{.kind = kind,
              .theta = theta,
              .original_context = original,
              .is_tuned = kind == "llama3" || kind == "longrope" || is_proportional};
  if (kind == "linear") {
    result.factor = rope.positive("factor");
    for (float& frequency : rotary.frequencies) frequency = blend(frequency, result.factor, 1);
  } else if (kind == "llama3") {
    scale_as_llama3(rope, original, rotary);
  } else if (kind == "yarn") {
    result.factor = rope.positive("factor", static_cast<double>(context) / original);
    scale_as_yarn(rope, original, result.factor, theta, rotary);
    const auto is_usual = [&](const char* key, double usual) {
      return !rope.is_set(key) || rope.number(key) == usual;
    };
    result.has_usual_ramp = is_usual("beta_fast", 32) && is_usual("beta_slow", 1);
    result.is_tuned = !result.has_usual_ramp || !rope.flag("truncate", true);
  } else if (is_proportional) {
    const auto turned = static_cast<size_t>(turning * static_cast<double>(head_dim) / 2);
    for (size_t i = 0; i < rotary.frequencies.size(); ++i)
      rotary.frequencies[i] = i < turned ? blend(rotary.frequencies[i], rope.positive("factor", 1), 1) : 0;
  } else if (kind == "longrope") {
    scale_as_longrope(rope, original, context, rotary);
  } else if (kind != "default") {
    rope.refuse(kind_key, "the supported kinds are default, linear, llama3, yarn, longrope and proportional");
  }
  result.rotary = std::make_shared<const nn::RotaryConfig>(std::move(rotary));
  return result;
}

std::vector<int32_t> read_rope_sections(const JsonFields& fields, const Rope& rope) {
  const std::vector<int64_t> given =
      fields.object(fields.is_set("rope_scaling") ? "rope_scaling" : "rope_parameters")
          .integers("mrope_section");
  const auto pairs = static_cast<int32_t>(rope.rotary->frequencies.size());
  std::vector<int32_t> sections(given.begin(), given.end());
  if (std::accumulate(sections.begin(), sections.end(), int64_t{0}) != pairs)
    sections = {(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3};
  sections.resize(4);
  return sections;
}

std::string Rope::description() const {
  return kind + " rope scaling" +
         (kind == "yarn" && is_tuned ? " with beta_fast, beta_slow or truncate" : "");
}

std::vector<float> Rope::divisors(bool when_long) const {
  constexpr float kForStill = 1e30F;  // as llama.cpp's converter has it
  std::vector<float> result = when_long ? rotary->long_frequencies : rotary->frequencies;
  for (size_t i = 0; i < result.size(); ++i) {
    const float plain =
        1 / std::pow(static_cast<float>(theta), static_cast<float>(i) / static_cast<float>(result.size()));
    result[i] = result[i] == 0 ? kForStill : plain / result[i];
  }
  return result;
}

void Rope::describe(GgufForm& form) const {
  const auto pairs = std::ssize(rotary->frequencies);
  form.settings.insert({{"rope.dimension_count", 2 * pairs}, {"rope.freq_base", theta}});
  double implied_scale = 1;
  if (!rotary->long_frequencies.empty()) {
    form.constants = {{"rope_factors_short.weight", divisors()},
                      {"rope_factors_long.weight", divisors(true)}};
    form.settings["rope.scaling.original_context_length"] = rotary->short_length;
    form.approximation =
        "chooses longrope's frequencies by the size of its context, and not by the length of the text";
  } else if (is_tuned) {
    form.constants["rope_freqs.weight"] = divisors();
  } else if (kind != "default") {
    form.settings.insert({{"rope.scaling.type", kind}, {"rope.scaling.factor", factor}});
  }
  if (kind == "yarn" && !is_tuned) {
    form.settings["rope.scaling.original_context_length"] = int64_t{std::llround(original_context)};
    implied_scale += 0.1 * std::log(std::max(factor, 1.0));
  }
  if (static_cast<float>(implied_scale) != rotary->scale)
    form.settings["rope.scaling.attn_factor"] = rotary->scale / implied_scale;
}

}  // namespace shoal
