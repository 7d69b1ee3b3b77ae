// A model in llama.cpp's terms: its architecture, its settings, and the names and layouts of its weights.
#pragma once

#include <map>
#include <variant>

#include "shoal/models/model.h"

namespace shoal {

struct GgufForm {
  std::string architecture;  // empty if the family has no form yet
  // Keys below the architecture's name, but for the vocabulary, context, width and layer count.
  std::map<std::string, std::variant<int64_t, double, bool, std::string>> settings;
  // By a layer's path without its numbers, and without the part up to the block's. A fused layer has a name
  // for each of its parts.
  std::map<std::string, std::vector<std::string>> names;
  int64_t context = 0;  // less than the model's where llama.cpp lacks its sliding window
  // The size of the heads, where llama.cpp rotates neighbours and not a head's two halves; else 0.
  int64_t paired_head_size = 0;
  bool adds_one_to_norms = false;
  std::vector<float> frequency_divisors;  // for each rotary frequency, where the settings cannot say it
  std::string unsupported;                // an option that llama.cpp would compute differently

  void set_attention(int64_t heads, int64_t kv_heads, int64_t head_dim);
  void refuse_if(bool differs, const std::string& option) {
    if (differs) unsupported = option;
  }
};

// Some of a GGUF tensor's rows: all or a part of a parameter's.
struct GgufPart {
  const Parameter* parameter = nullptr;
  std::function<HostTensor(const HostTensor& values)> laid_out;
};

struct GgufWeight {
  std::string name;
  Shape shape;
  std::vector<GgufPart> parts;  // a layer's experts share one tensor
};

std::vector<GgufWeight> gguf_weights(const Model& model, const GgufForm& form);

}  // namespace shoal
