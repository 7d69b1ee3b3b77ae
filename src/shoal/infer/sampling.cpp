#include "shoal/infer/sampling.h"

#include <set>

#include "shoal/base/hash.h"
#include "shoal/base/json.h"
#include "shoal/base/json_fields.h"

namespace shoal {

GenerationDefaults read_generation_defaults(const Path& folder) {
  const Path file = folder / "generation_config.json";
  if (!std::filesystem::exists(file)) return {};
  const Json json = read_json_object(file);
  const JsonFields fields(json, file.string());
  Sampling sampling{.repetition_penalty = static_cast<float>(fields.positive("repetition_penalty", 1))};
  if (fields.flag("do_sample", false)) {
    sampling.temperature = static_cast<float>(fields.number("temperature", 1));
    sampling.top_k = fields.integer("top_k", 50);
    sampling.top_p = static_cast<float>(fields.number("top_p", 1));
    sampling.min_p = static_cast<float>(fields.number("min_p", 0));
  }
  return {sampling, fields.size("max_new_tokens", GenerationDefaults{}.max_tokens)};
}

Draw next_draw(const Sampling& sampling, std::span<const int32_t> history) {
  // 24 bits, so that rounding to f32 cannot give 1.
  Draw draw{sampling,
            static_cast<float>(random_bits(random_bits(sampling.seed, 0), history.size()) >> 40) * 0x1p-24F};
  if (sampling.repetition_penalty != 1) {
    for (const int32_t token : std::set<int32_t>(history.begin(), history.end())) {
      draw.adjustments.push_back({token, sampling.repetition_penalty});
    }
  }
  return draw;
}

}  // namespace shoal
