// Rotary position embeddings, as a config asks for them.
#pragma once

#include "shoal/base/json_fields.h"
#include "shoal/models/gguf_form.h"
#include "shoal/nn/attention.h"

namespace shoal {

struct Rope {
  std::shared_ptr<const nn::RotaryConfig> rotary;
  // What the frequencies were made from, which is what llama.cpp wants.
  std::string kind = "default";
  double theta = 0;
  double factor = 1;
  double original_context = 0;
  bool is_tuned = false;       // by options that llama.cpp has no keys for
  bool has_usual_ramp = true;  // YaRN's beta_fast and beta_slow

  // What each plain frequency has been divided by.
  std::vector<float> divisors(bool when_long = false) const;
  std::string description() const;  // "yarn rope scaling"
  // If tuned, as a list of frequencies, which only some architectures take.
  void describe(GgufForm& form) const;
};

constexpr double kAnyShare = 2;

// `rope` is the object that has the kind and its options. `share` is the default partial_rotary_factor, of a
// family that takes one; 1 for those that do not, and kAnyShare for those that take one and default to 1.
Rope read_rope(const JsonFields& fields, const JsonFields& rope, double default_theta, int64_t head_dim,
               int64_t context, double share = 1);

// Qwen's `mrope_section`, as llama.cpp wants it. It plays no part in text.
std::vector<int32_t> read_rope_sections(const JsonFields& fields, const Rope& rope);

}  // namespace shoal
