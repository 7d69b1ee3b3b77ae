// What --gguf-type means for each tensor.
#pragma once

#include "shoal/models/gguf_weights.h"

namespace shoal {

struct GgufFileType {
  std::string_view name;
  int number;    // general.file_type
  DType matrix;  // of most matrices
  DType head;
  bool is_mixed = false;  // the matrices that matter most get Q6_K
};

// Throws InputError for one that shoal does not write.
const GgufFileType& gguf_file_type(std::string_view name);

// For each weight. They are llama-quantize's choices, so that files of one name are of one size.
std::vector<DType> gguf_tensor_types(const Model& model, const std::vector<GgufWeight>& weights,
                                     const GgufFileType& type);

}  // namespace shoal
