#include "shoal/formats/gguf_blocks.h"

#include <algorithm>
#include <array>
#include <map>

#include "shoal/base/error.h"

namespace shoal {
namespace {

constexpr auto kGgufFloats =
    std::to_array<std::pair<uint32_t, DType>>({{0, DType::f32}, {1, DType::f16}, {30, DType::bf16}});

}  // namespace

DType type_in_gguf(uint32_t number, const std::string& what) {
  for (const auto& [own, dtype] : kGgufFloats) {
    if (own == number) return dtype;
  }
  std::string known = "f32, f16, bf16";
  for (size_t index = 0; index < std::size(kBlockFormats) && kBlockFormats[index].gguf_type > 0; ++index) {
    if (kBlockFormats[index].gguf_type == number) return block_type(index);
    known += fmt::format(", {}", kBlockFormats[index].name);
  }
  const std::map<uint32_t, std::string> others = {
      {9, "Q8_1"},   {15, "Q8_K"},  {16, "IQ2_XXS"},  {17, "IQ2_XS"},   {18, "IQ3_XXS"},  {19, "IQ1_S"},
      {21, "IQ3_S"}, {22, "IQ2_S"}, {24, "I8"},       {25, "I16"},      {26, "I32"},      {27, "I64"},
      {28, "F64"},   {29, "IQ1_M"}, {31, "Q4_0_4_4"}, {32, "Q4_0_4_8"}, {33, "Q4_0_8_8"}, {34, "TQ1_0"},
      {35, "TQ2_0"}, {40, "NVFP4"}, {41, "Q1_0"}};
  fail_input("{} is stored as {}, which shoal does not read; take a file with only {}, such as a Q4_K_M",
             what, others.contains(number) ? others.at(number) : fmt::format("type {}", number), known);
}

uint32_t gguf_number_of(DType dtype) {
  return has_blocks(dtype)
             ? block_format(dtype).gguf_type
             : std::ranges::find(kGgufFloats, dtype, &std::pair<uint32_t, DType>::second)->first;
}

}  // namespace shoal
