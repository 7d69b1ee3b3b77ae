#include "shoal/backends/xla/ops/quantized.h"

#include <cstring>

#include "shoal/backends/cpu/cpu_backend.h"
#include "shoal/backends/cpu/kernels.h"
#include "shoal/base/error.h"

namespace shoal::xla {
namespace {

// A group of 32 levels takes as many words as each has bits, and one more word holds its scale's code.
int level_bits(DType dtype) { return dtype == DType::int8 ? 8 : 4; }

int64_t block_words(const BlockFormat& format) {
  return format.size / kLevelGroup * format.bits + 1 + run_scales(format) / (format.has_minimum ? 2 : 4);
}

// The fields of `width` bits in each word, along a new last axis, in pack_levels' order.
Value fields_of(Value words, int width) {
  const Value place = iota(words.builder(), {32 / width});
  return (column(words) >> (place % 4 * 8 + place / 4 * width)) & ((1 << width) - 1);
}

Value from_half(Value bits) {
  const Value exponent = bits & 0x7c00;
  const Value normal = reinterpret(
      ((bits & 0x7fff) << 13) + where(equal(exponent, 0x7c00), full_like(bits, 224 << 23), 112 << 23),
      Type::f32);
  const Value size = where(equal(exponent, 0), to_f32(bits & 0x3ff) * 0x1p-24, normal);
  return where(equal(bits & 0x8000, 0), size, 0 - size);
}

// To [..., blocks, runs, weights of a run].
Value weights_of_blocks(Value packed, const BlockFormat& format) {
  const auto as = [&](Value x, int64_t rows, int64_t columns) {
    Shape dims = packed.dims();
    dims.back() = rows;
    dims.push_back(columns);
    return reshape(x, dims);
  };
  const int64_t groups = format.size / kLevelGroup;
  const int64_t runs = format.size / format.run;
  const int low = low_bits(format);
  const Value planes = as(slice(packed, -1, 0, groups * format.bits), groups, format.bits);
  const auto plane = [&](int first, int width) {
    return as(fields_of(slice(planes, -1, first, width), width), runs, format.run);
  };
  Value levels = plane(0, low);
  if (format.bits > low) levels = levels | plane(low, format.bits - low) << low;
  if (format.has_table) {
    const Value places = std::exchange(levels, full_like(levels, 0));
    for (int i = 0; i < 16; ++i) levels = where(equal(places, i), format.table[i], levels);
  }
  const Value head = column(slice(packed, -1, groups * format.bits, 1));
  Value scale = format.has_exponent ? reinterpret(head << 23, Type::f32) * 0.5 : from_half(head);
  Value offset = 0 - from_half(head >> 16);
  const auto of_runs = [&](int64_t index) {
    return as(fields_of(slice(packed, -1, groups * format.bits + 1 + index * runs / 4, runs / 4), 8), runs,
              1);
  };
  if (runs > 1) scale = scale * to_f32(of_runs(0) - format.scale_zero);
  if (runs > 1 && format.has_minimum) offset = (0 - offset) * to_f32(of_runs(1));
  const Value weights = scale * to_f32(levels - format.zero);
  return format.has_minimum ? weights - offset : weights;
}

void make_room(const Tensor& y, int64_t outputs, int64_t inputs, bool has_values) {
  Slot& slot = *slot_of(y);
  slot.form.type.dims = {outputs, pieces_in(inputs, cpu::kQuantizedGroup), level_bits(y.dtype()) + 1};
  const auto words =
      std::make_shared<std::string>(has_values ? element_count(slot.form.type.dims) * 4 : 0, '\0');
  slot.host = {DType::i32, slot.form.type.dims, *words, words};
  slot.shards.reset();
}

// From the cpu backend's layout of some outputs, which start at `first`.
void put_words(const HostTensor& panels, int64_t outputs, int64_t first, const Slot& slot) {
  const int bits = level_bits(panels.dtype);
  const int64_t groups = slot.form.type.dims[1];
  auto* levels = reinterpret_cast<uint8_t*>(const_cast<char*>(panels.bytes.data()));
  const size_t level_bytes = panels.bytes.size() / (4 * bits + sizeof(uint16_t)) * 4 * bits;
  const cpu::QuantizedMatrix from{levels, reinterpret_cast<uint16_t*>(levels + level_bytes), bits, groups};
  auto* word = reinterpret_cast<uint32_t*>(const_cast<char*>(slot.host.value_or(HostTensor{}).bytes.data())) +
               first * groups * (bits + 1);
  for (int64_t output = 0; output < outputs; ++output) {
    for (int64_t group = 0; group < groups; ++group) {
      for (int i = 0; i < bits; ++i)
        std::memcpy(word++, from.levels_of(output, group) + i * cpu::kQuantizedPanel * 4, 4);
      *word++ = *from.codes_of(output, group);
    }
  }
}

Tensor blocks_in_words(const HostTensor& blocks) {
  const BlockFormat& format = block_format(blocks.dtype);
  const Shape dims = {blocks.shape[0], blocks.shape[1] / format.size, block_words(format)};
  const auto words = std::make_shared<std::string>(blocks.bytes.empty() ? 0 : element_count(dims) * 4, '\0');
  auto* word = reinterpret_cast<uint32_t*>(words->data());
  BlockFields fields{};
  for (size_t at = 0; at < blocks.bytes.size(); at += format.bytes) {
    read_block(format, blocks.bytes.data() + at, fields);
    for (int64_t first = 0; first < format.size; first += kLevelGroup, word += format.bits)
      pack_levels(format, fields.levels + first, word, 1);
    std::memcpy(word++, &fields, 4);
    for (int i = 0; i < (format.has_minimum ? 2 : 1); ++i, word += run_scales(format) / 4)
      std::memcpy(word, i == 0 ? fields.scales : fields.minimums, run_scales(format));
  }
  Tensor tensor = make_tensor(blocks.dtype, blocks.shape);
  slot_of(tensor)->form.type.dims = dims;
  slot_of(tensor)->host = {DType::i32, dims, *words, words};
  return tensor;
}

}  // namespace

Tensor in_words(const HostTensor& values) {
  if (has_blocks(values.dtype)) return blocks_in_words(values);
  Tensor tensor = make_tensor(values.dtype, values.shape);
  make_room(tensor, values.shape[0], values.shape[1], !values.bytes.empty());
  if (!values.bytes.empty()) put_words(values, values.shape[0], 0, *slot_of(tensor));
  return tensor;
}

void quantize_on_host(const op::Quantize& op, const std::optional<HostTensor>& weight) {
  const size_t output_axis = op.transposed ? 1 : 0;
  Slot& slot = *slot_of(op.y);
  if (op.first_row == 0)
    make_room(op.y, op.y.shape()[output_axis], op.y.shape()[1 - output_axis], weight.has_value());
  if (!weight) return;
  if (!slot.host) fail("quantize: a matrix was used before all its rows were rounded");

  const std::unique_ptr<Backend> host = make_cpu_backend(cpu::usable_cores());
  const Tensor rounded = host->empty(op.y.dtype(), weight->shape);
  host->run(op::Quantize{host->share(*weight, DType::f32), op.transposed, rounded});
  put_words(host->download(rounded), weight->shape[output_axis], op.first_row, slot);
}

int64_t quantized_run(DType dtype) { return has_blocks(dtype) ? block_size(dtype) : cpu::kQuantizedGroup; }

Value dequantized(Value packed, DType dtype, int64_t inputs) {
  Shape dims(packed.dims().begin(), packed.dims().end() - 1);
  dims.back() *= quantized_run(dtype);
  if (has_blocks(dtype)) return reshape(weights_of_blocks(packed, block_format(dtype)), dims);
  const int bits = level_bits(dtype);
  const Value code = column(slice(packed, -1, bits, 1));
  const Value scale = reinterpret((code << 12) + cpu::kQuantizedScaleBias, Type::f32);
  const Value levels = fields_of(slice(packed, -1, 0, bits), bits);
  return slice(reshape(to_f32(bits == 8 ? levels - 128 : levels - (code & 15)) * scale, dims), -1, 0, inputs);
}

Value widened(const Lowering& l, Value packed, DType dtype, int64_t inputs, Type operand) {
  return to(dequantized(packed, dtype, inputs), l.is_accelerator() ? operand : Type::f32);
}

Value read_stored(Lowering& l, const Tensor& weight, Value input) {
  const Value stored = l.paced(l.read(weight), input);
  // Left alone, the compiler would widen all weights at the start, and keep them for the backward pass.
  const bool is_tied = is_quantized(weight.dtype()) && l.is_accelerator();
  return l.constrain(is_tied ? l.waiting_for(stored, input) : stored, l.spec(weight));
}

Value read_weight(Lowering& l, const Tensor& weight, Value input, bool transposed) {
  const Value stored = read_stored(l, weight, input);
  if (!is_quantized(weight.dtype())) return stored;
  const Shape& shape = weight.shape();
  const Value values =
      widened(l, stored, weight.dtype(), shape[shape.size() - (transposed ? 2 : 1)], input.type());
  return transposed ? transpose(values, shape.size() == 2 ? Shape{1, 0} : Shape{0, 2, 1}) : values;
}

}  // namespace shoal::xla
