#include "shoal/backends/xla/ops/quantized.h"

#include <cstring>

#include "shoal/backends/cpu/cpu_backend.h"
#include "shoal/backends/cpu/kernels.h"
#include "shoal/base/error.h"

namespace shoal::xla {
namespace {

// A group of 32 levels takes as many words as each has bits, and one more word holds its scale's code.
int level_bits(DType dtype) { return dtype == DType::int8 ? 8 : 4; }

}  // namespace

void quantize_on_host(const op::Quantize& op, const std::optional<HostTensor>& weight) {
  const int bits = level_bits(op.y.dtype());
  const size_t output_axis = op.transposed ? 1 : 0;
  const int64_t groups = pieces_in(op.y.shape()[1 - output_axis], cpu::kQuantizedGroup);
  Slot& slot = *slot_of(op.y);
  if (op.first_row == 0) {
    slot.form.type.dims = {op.y.shape()[output_axis], groups, bits + 1};
    const auto words =
        std::make_shared<std::string>(weight ? element_count(slot.form.type.dims) * 4 : 0, '\0');
    slot.host = {DType::i32, slot.form.type.dims, *words, words};
    slot.shards.reset();
  }
  if (!weight) return;
  if (!slot.host) fail("quantize: a matrix was used before all its rows were rounded");

  const std::unique_ptr<Backend> host = make_cpu_backend(cpu::usable_cores());
  const Tensor rounded = host->empty(op.y.dtype(), weight->shape);
  host->run(op::Quantize{host->share(*weight, DType::f32), op.transposed, rounded});
  const HostTensor panels = host->download(rounded);
  auto* levels = reinterpret_cast<uint8_t*>(const_cast<char*>(panels.bytes.data()));
  const size_t level_bytes = panels.bytes.size() / (4 * bits + sizeof(uint16_t)) * 4 * bits;
  const cpu::QuantizedMatrix from{levels, reinterpret_cast<uint16_t*>(levels + level_bytes), bits, groups};
  auto* word = reinterpret_cast<uint32_t*>(const_cast<char*>(slot.host->bytes.data())) +
               op.first_row * groups * (bits + 1);
  for (int64_t output = 0; output < weight->shape[output_axis]; ++output) {
    for (int64_t group = 0; group < groups; ++group) {
      for (int i = 0; i < bits; ++i)
        std::memcpy(word++, from.levels_of(output, group) + i * cpu::kQuantizedPanel * 4, 4);
      *word++ = *from.codes_of(output, group);
    }
  }
}

Value dequantized(Value packed, DType dtype, int64_t inputs) {
  const int bits = level_bits(dtype);
  const Value code = column(slice(packed, -1, bits, 1));
  const Value scale = reinterpret((code << 12) + cpu::kQuantizedScaleBias, Type::f32);
  const Value place = iota(packed.builder(), {32 / bits});
  const Value levels =
      (column(slice(packed, -1, 0, bits)) >> (place % 4 * 8 + place / 4 * 4)) & ((1 << bits) - 1);
  Shape dims(packed.dims().begin(), packed.dims().end() - 1);
  dims.back() *= cpu::kQuantizedGroup;
  return slice(reshape(to_f32(bits == 8 ? levels - 128 : levels - (code & 15)) * scale, dims), -1, 0, inputs);
}

Value read_weight(Lowering& l, const Tensor& weight, Value input, bool transposed) {
  const Value stored = l.constrain(l.paced(l.read(weight), input), l.spec(weight));
  if (!is_quantized(weight.dtype())) return stored;
  const Shape& shape = weight.shape();
  const Value values = dequantized(stored, weight.dtype(), shape[shape.size() - (transposed ? 2 : 1)]);
  return transposed ? transpose(values, shape.size() == 2 ? Shape{1, 0} : Shape{0, 2, 1}) : values;
}

}  // namespace shoal::xla
