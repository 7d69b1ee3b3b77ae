#include "shoal/models/stored_quantization.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "shoal/base/error.h"
#include "shoal/tensor/host_matrix.h"

namespace shoal {
namespace {

std::array<float, 256> fp8_values(bool is_e5m2) {
  const int fraction_bits = is_e5m2 ? 2 : 3;
  const int bias = is_e5m2 ? 15 : 7;
  std::array<float, 256> values{};
  for (int code = 0; code < 128; ++code) {
    const int exponent = code >> fraction_bits;
    const int fraction = (code & ((1 << fraction_bits) - 1)) + (exponent > 0 ? 1 << fraction_bits : 0);
    const bool is_number = code < (is_e5m2 ? 124 : 127);
    values[code] =
        is_number ? std::ldexp(static_cast<float>(fraction), std::max(exponent, 1) - bias - fraction_bits)
                  : NAN;
    values[code + 128] = -values[code];
  }
  return values;
}

// As u8 they are exponents.
std::vector<float> scale_values(const HostTensor& scales) {
  if (scales.dtype != DType::u8) return float_values(scales);
  std::vector<float> values;
  for (const char exponent : scales.bytes)
    values.push_back(std::ldexp(1.0F, static_cast<uint8_t>(exponent) - 127));
  return values;
}

// Each matrix, of which a stack has several, has a grid of scales: one, one for each row, or one for each
// block.
HostTensor scaled_fp8(const HostTensor& levels, const HostTensor& scales, const std::vector<int64_t>& block,
                      bool is_e5m2, const std::string& where) {
  const int64_t columns = levels.shape.back();
  const int64_t rows = levels.shape[levels.shape.size() - 2];
  const int64_t each = element_count(scales.shape) / (element_count(levels.shape) / (rows * columns));
  const auto pieces = [](int64_t size, int64_t piece) { return (size + piece - 1) / piece; };
  const bool by_block = block.size() == 2 && block[0] > 0 && block[1] > 0 &&
                        each == pieces(rows, block[0]) * pieces(columns, block[1]);
  if (!by_block && each != 1 && each != rows)
    fail_input("{} is {}, which scales of {} do not fit", where, to_string(levels.shape),
               to_string(scales.shape));
  const int64_t height = by_block ? block[0] : rows / each;
  const int64_t width = by_block ? block[1] : columns;
  const auto make = [=](const std::vector<HostTensor>& from, int64_t first, int64_t count) {
    const std::array<float, 256> table = fp8_values(is_e5m2);
    const std::vector<float> factors = scale_values(from[1]);
    std::vector<float> values(count * columns);
    for (int64_t row = first; row < first + count; ++row) {
      const float* own = &factors[row / rows * each + row % rows / height * pieces(columns, width)];
      for (int64_t start = 0; start < columns; start += width, ++own) {
        for (int64_t i = start; i < std::min(start + width, columns); ++i)
          values[(row - first) * columns + i] =
              table[static_cast<uint8_t>(from[0].bytes[row * columns + i])] * *own;
      }
    }
    release_pages(rows_of(from[0], first, count));
    return tensor_of_floats({count, columns}, std::move(values));
  };
  return {.dtype = DType::f32,
          .shape = levels.shape,
          .derivation = std::make_shared<Derivation>(Derivation{{levels, scales}, make})};
}

// `pairs` is [..., blocks, 16], with neighbouring weights in a byte.
HostTensor mxfp4_blocks(const HostTensor& pairs, const HostTensor& exponents, const std::string& where) {
  const BlockFormat& format = block_format(DType::mxfp4);
  Shape shape = exponents.shape;
  shape.push_back(format.size / 2);
  if (pairs.shape != shape || shape.size() < 3 || exponents.dtype != DType::u8)
    fail_input("{} is {}, which scales of {} do not fit", where, to_string(pairs.shape),
               to_string(exponents.shape));
  shape.pop_back();
  const int64_t blocks = shape.back();
  shape.back() *= format.size;
  const auto make = [&format, blocks](const std::vector<HostTensor>& from, int64_t first, int64_t count) {
    const auto bytes = std::make_shared<std::string>(count * blocks * format.bytes, '\0');
    const HostTensor own = rows_of(from[0], first * blocks, count * blocks);
    BlockFields fields{};
    for (int64_t block = 0; block < count * blocks; ++block) {
      fields.scale[0] = from[1].bytes[first * blocks + block];
      for (int i = 0; i < format.size; ++i)
        fields.levels[i] = own.bytes[block * 16 + i / 2] >> (i % 2 * 4) & 15;
      write_block(format, fields, bytes->data() + block * format.bytes);
    }
    release_pages(own);
    return HostTensor{DType::mxfp4, {count, blocks * format.size}, *bytes, bytes};
  };
  return {.dtype = DType::mxfp4,
          .shape = shape,
          .derivation = std::make_shared<Derivation>(Derivation{{pairs, exponents}, make})};
}

std::optional<HostTensor> take_tensor(StoredTensors& stored, const std::string& name) {
  for (NamedTensors* list : {&stored.tensors, &stored.octets}) {
    if (const auto found = list->extract(name)) {
      stored.unsupported.erase(name);
      return found.mapped();
    }
  }
  return std::nullopt;
}

}  // namespace

void check_stored_quantization(const JsonFields& config) {
  if (!config.is_set("quantization_config")) return;
  const JsonFields settings = config.object("quantization_config");
  const std::string method =
      settings.text("quant_method", settings.has("load_in_4bit") ? "bitsandbytes" : "");
  if (method == "fp8" || method == "fbgemm_fp8" || method == "mxfp4" ||
      settings.text("format", "") == "float-quantized")
    return;
  const std::string original = config.text("_name_or_path", config.text("base_model_name_or_path", ""));
  config.refuse("quantization_config",
                fmt::format("weights stored as {} are not supported, only FP8 and MXFP4: use a GGUF file, or "
                            "the original model{}",
                            method.empty() ? "that" : method,
                            original.empty() ? "" : ", which this config calls " + original));
}

void join_quantized(const JsonFields& config, StoredTensors& stored, const std::string& where) {
  if (!config.is_set("quantization_config")) return;
  check_stored_quantization(config);
  const JsonFields settings = config.object("quantization_config");
  std::vector<int64_t> block = settings.integers("weight_block_size");
  if (block.empty())
    block = settings.object("config_groups").object("group_0").object("weights").integers("block_structure");
  for (const auto& [name, dtype] : std::map(stored.unsupported)) {
    const std::string stem = name.substr(0, name.rfind('_'));
    const bool is_fp8 = dtype == "F8_E4M3" || dtype == "F8_E5M2";
    if (!stored.octets.contains(name) || stored.octets.at(name).shape.size() < 2 ||
        element_count(stored.octets.at(name).shape) == 0 || (!is_fp8 && !name.ends_with("_blocks")))
      continue;
    std::optional<HostTensor> scales = take_tensor(stored, is_fp8 ? name + "_scale_inv" : stem + "_scales");
    if (!scales) scales = take_tensor(stored, name + "_scale");
    const std::string own = fmt::format("{}: {}", where, name);
    if (!scales) fail_input("{} is quantised, and has no scales", own);
    const HostTensor levels = take_tensor(stored, name).value_or(HostTensor{});
    stored.tensors[is_fp8 ? name : stem] = is_fp8
                                               ? scaled_fp8(levels, *scales, block, dtype == "F8_E5M2", own)
                                               : mxfp4_blocks(levels, *scales, own);
  }
  std::erase_if(stored.tensors, [](const auto& entry) {
    return std::ranges::any_of(
        std::array{"input_scale", "input_scale_ub", "activation_scale", ".k_scale", ".v_scale", ".kv_scale"},
        [&](const char* ending) { return entry.first.ends_with(ending); });
  });
}

std::optional<DType> stored_expert_blocks(const JsonFields& config) {
  if (config.object("quantization_config").text("quant_method", "") != "mxfp4") return std::nullopt;
  return DType::mxfp4;
}

}  // namespace shoal
