#include "shoal/export/gguf_types.h"

#include <algorithm>
#include <array>

#include "shoal/base/error.h"

namespace shoal {
namespace {

constexpr auto kGgufFileTypes = std::to_array<GgufFileType>({
    {"f32", 0, DType::f32, DType::f32},
    {"f16", 1, DType::f16, DType::f16},
    {"bf16", 32, DType::bf16, DType::bf16},
    {"q8_0", 7, DType::q8_0, DType::q8_0},
    {"q4_0", 2, DType::q4_0, DType::q8_0},
    {"q4_k_m", 15, DType::q4_k, DType::q6_k, true},
    {"q5_k_m", 17, DType::q5_k, DType::q6_k, true},
    {"q6_k", 18, DType::q6_k, DType::q6_k},
});

// For rows that are not whole blocks: a type with smaller blocks that is no worse, or else f16.
DType type_for_rows(DType wanted, int64_t length) {
  if (length % block_size(wanted) == 0) return wanted;
  if (length % kLevelGroup != 0) return DType::f16;
  return wanted == DType::q4_k ? DType::q5_0 : wanted == DType::q5_k ? DType::q5_1 : DType::q8_0;
}

// The first and last eighths, and every third between.
bool deserves_more_bits(int64_t index, int64_t count) {
  return index < count / 8 || index >= 7 * count / 8 || (index - count / 8) % 3 == 2;
}

bool is_named(const GgufWeight& weight, std::string_view layer) {
  return weight.name.find(layer) != std::string::npos;
}
bool gives_values(const GgufWeight& weight) {
  return is_named(weight, ".attn_v.weight") || is_named(weight, ".attn_qkv.weight");
}

}  // namespace

const GgufFileType& gguf_file_type(std::string_view name) {
  const auto* found = std::ranges::find(kGgufFileTypes, name, &GgufFileType::name);
  if (found == kGgufFileTypes.end()) fail_input("--gguf-type {} is not a type that shoal writes", name);
  return *found;
}

std::vector<DType> gguf_tensor_types(const Model& model, const std::vector<GgufWeight>& weights,
                                     const GgufFileType& type) {
  const auto value_layers = std::ranges::count_if(weights, gives_values);
  int64_t values_seen = 0;
  std::vector<DType> types;
  for (const GgufWeight& weight : weights) {
    const Parameter& parameter = *weight.parts[0].parameter;
    DType own = &parameter == &model.head() ? type.head : type.matrix;
    const bool is_favoured = gives_values(weight)
                                 ? deserves_more_bits(values_seen++, value_layers)
                                 : is_named(weight, ".ffn_down") &&
                                       deserves_more_bits(std::strtol(weight.name.c_str() + 4, nullptr, 10),
                                                          std::ssize(model.blocks()));
    if (type.is_mixed && is_favoured) own = DType::q6_k;
    const bool is_exact = parameter.role == Parameter::Role::exact || weight.name == "position_embd.weight";
    types.push_back(is_exact ? DType::f32 : type_for_rows(own, weight.shape.back()));
  }
  return types;
}

}  // namespace shoal
