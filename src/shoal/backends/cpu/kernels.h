// The single-threaded loops that exist once for each instruction set.
//
// Files compiled for a wide instruction set include this, so its functions are always inlined: a shared copy
// compiled there could end up being called on a CPU that cannot run it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "shoal/tensor/block_format.h"

namespace shoal::cpu {

// A pointer to f32 or bf16 elements. The type is tested at run time, which costs a memory-bound loop nothing
// and lets one copy of each kernel serve every mix of types.
struct Floats {
  void* data;
  bool bf16;

  [[gnu::always_inline]] explicit operator bool() const { return data != nullptr; }
  [[gnu::always_inline]] Floats operator+(int64_t count) const {
    return {data == nullptr ? nullptr : static_cast<char*>(data) + count * (bf16 ? 2 : 4), bf16};
  }
};

[[gnu::always_inline]] inline Floats f32_at(const float* data) { return {const_cast<float*>(data), false}; }

// One of the two strides is 1.
struct Matrix {
  Floats origin;
  int64_t row_stride;
  int64_t column_stride;

  [[gnu::always_inline]] Floats at(int64_t row, int64_t column = 0) const {
    return origin + (row * row_stride + column * column_stride);
  }
  [[gnu::always_inline]] Matrix from(int64_t row, int64_t column = 0) const {
    return {at(row, column), row_stride, column_stride};
  }
  [[gnu::always_inline]] Matrix transposed() const { return {origin, column_stride, row_stride}; }
};

struct QuantizedMatrix;

// The values that a quantised weight stands for, as [outputs, inputs], from an output and an input on.
struct QuantizedBlock {
  const QuantizedMatrix* matrix;
  int64_t output;
  int64_t input;
};

// a is [rows, depth] and b is [depth, columns].
struct Term {
  Matrix a;
  Matrix b;
  int64_t depth;
  QuantizedBlock quantized;  // if it has a matrix, it stands in for b

  [[gnu::always_inline]] Term part(int64_t row, int64_t column, int64_t k, int64_t count) const {
    return {a.from(row, k),
            b.from(k, column),
            count,
            {quantized.matrix, quantized.output + k, quantized.input + column}};
  }
};

// out = start + scale * (term + extra).
struct Product {
  int64_t rows;
  int64_t columns;
  Term term;
  Term extra;  // absent at depth 0; LoRA's share rides along here while the output is still in cache
  float scale = 1;
  Matrix start;             // optional, row-major; may be `out`; a row stride of 0 makes it a bias
  Matrix out;               // row-major
  bool may_narrow = false;  // to 16-bit integers, on a device that does
};

// Below this in any size, narrowing a product to 16-bit integers costs more than it saves.
constexpr int64_t kLeastNarrowedSize = 32;

// The most that one call of Kernels::multiply takes, and the scratch memory it needs for that.
constexpr int64_t kMaxProductRows = 1026;
constexpr size_t kProductScratchBytes = size_t{3} << 20;

// Quantised weights come in panels of output columns and groups along the depth. A weight is
// scale * (level - zero point), with one 16-bit code for each column of each group:
// the scale is the f32 whose bits are (code << 12) + kQuantizedScaleBias, from 2^-24 to 2^8, and the zero
// point is 128 at 8 bits, or the code's low four bits at 4.
// A group's levels are 32-bit words, the panel's columns side by side. A word's four bytes are consecutive
// along the depth; at 4 bits their high halves hold the next four.
constexpr int64_t kQuantizedPanel = 16;
constexpr int64_t kQuantizedGroup = 32;
constexpr uint32_t kQuantizedScaleBias = (127 - 24) << 23;

// A few groups of a row of activations hold its outliers, and with them most of its rounding error. At 8
// bits, a group with this many times the mean error has what rounding left over multiplied too. On SmolLM2
// that is 4% of the groups, and it removes 60% of the divergence that rounding activations causes.
constexpr int64_t kRefinedErrorRatio = 5;

// The room that one row of activations needs.
constexpr int64_t quantized_row_bytes(int64_t groups) {
  return 40 * groups + 16 + 44 * (groups / kRefinedErrorRatio);
}

// A weight in one of kBlockFormats has the same panels, with words as pack_levels makes them. In place of
// codes it has the headers of a panel's blocks: each field of BlockFields that the format has, for all its
// columns.
struct QuantizedMatrix {
  uint8_t* levels;
  uint16_t* codes;
  int bits;
  int64_t groups;
  int format = -1;  // its index in kBlockFormats, if it has one

  [[gnu::always_inline]] uint8_t* levels_of(int64_t column, int64_t group) const {
    return levels +
           (column / kQuantizedPanel * groups + group) * (kQuantizedPanel * kQuantizedGroup / 8) * bits +
           column % kQuantizedPanel * 4;
  }
  [[gnu::always_inline]] uint16_t* codes_of(int64_t column, int64_t group) const {
    return codes + (column / kQuantizedPanel * groups + group) * kQuantizedPanel + column % kQuantizedPanel;
  }
  // Of the first block of the column's panel.
  [[gnu::always_inline]] uint8_t* headers_of(int64_t column, const BlockFormat& of) const {
    return reinterpret_cast<uint8_t*>(codes) + column / kQuantizedPanel *
                                                   (groups * kQuantizedGroup / of.size) * header_bytes(of) *
                                                   kQuantizedPanel;
  }
};

// The most that one product takes: their activations stay in L2 while the weights stream past.
constexpr int64_t kMaxQuantizedRows = 64;

// out = start + inputs * weights, for some of the columns; the first is a multiple of kQuantizedPanel.
struct QuantizedProduct {
  int64_t rows;
  int64_t first_column;
  int64_t columns;
  const char* inputs;  // rows from Kernels::quantize_inputs, quantized_row_bytes apart
  QuantizedMatrix weights;
  Matrix start;
  Matrix out;
};

struct NormRow {
  Floats x;
  Floats weight;
  int64_t width;
  float epsilon;
  bool centered;
};

struct AdamWStep {
  float grad_scale;
  float beta1;
  float one_minus_beta1;
  float beta2;
  float one_minus_beta2;
  float step_size;         // rate / (1 - beta1^t)
  float variance_rescale;  // 1 / sqrt(1 - beta2^t)
  float epsilon;
  float keep;  // 1 - rate * weight decay
};

struct AdamWState {
  Floats master;
  float* grad;
  Floats mean;
  Floats variance;
  Floats rounded;  // optional
  // For a bf16 state: the key of this update's random bits, and the first element's index under it.
  uint64_t key;
  uint32_t index;
};

// Attention over many queries goes by blocks of this many consecutive positions, of queries and of keys.
constexpr int64_t kAttentionBlock = 64;

// Between the rows of a packed block: an odd number of cache lines, so that they share no cache sets.
constexpr int64_t head_pitch(int64_t head_dim) { return ((head_dim + 15) / 16 | 1) * 16; }
constexpr int64_t block_floats(int64_t head_dim) { return kAttentionBlock * head_pitch(head_dim); }
constexpr int64_t attention_scratch_floats(int64_t head_dim) {
  return 6 * block_floats(head_dim + kAttentionBlock);
}

// One head's queries at consecutive positions, at most a block of them, and the keys that they attend to.
struct QueryBlock {
  Matrix q;
  int64_t rows;
  int64_t position;
  int64_t head_dim;
  float scale;
  float cap;       // as in op::AttentionSpec
  int64_t window;  // 0 for none
  bool bf16;       // whether everything that is multiplied is
  // Blocks from Kernels::pack_head, block_floats apart, the first at position first_block * kAttentionBlock.
  const float* keys;
  const float* values;
  int64_t first_block;
  Matrix y;
  Matrix log_sums;                // f32, one column; optional in the forward pass
  int64_t end_block = INT64_MAX;  // the forward pass reads no keys from this block on
};

// The share of the gradients that passes between a QueryBlock and some of the blocks of keys that it sees.
struct QueryBlockGradients {
  Matrix dy;
  int64_t first_block;
  int64_t end_block;
  Matrix dk;       // f32, from position 0; added to
  Matrix dv;       // likewise
  float* dq_sums;  // block_floats of them, zeros before the first call for these queries; added to
  Matrix dq;       // optional: receives those sums
};

// The most keys that one call of Kernels::attend takes.
constexpr int64_t kMaxSpanKeys = 256;

// An int8 row is an f32 scale, then its bytes.
enum class RowFormat : uint8_t { f32, bf16, int8 };

// Attention of one token's heads that share a KV head, over some of its keys, wherever their rows lie.
struct KeySpan {
  const float* q;  // [heads, head_dim], already scaled
  int64_t heads;
  int64_t head_dim;
  RowFormat format;
  const char* keys;
  const char* values;
  const int64_t* offsets;  // in bytes, of each key's row from `keys` and its value's from `values`
  int64_t count;
  // [heads, head_dim + 2]: the values weighted by exp(score - m), then the largest score m, then the weights'
  // sum
  float* out;
  float cap;
};

enum class Arithmetic : uint8_t { f32, bf16, int8, int16 };

// One head of one token of an op::Scan.
struct ScanToken {
  const float *q, *k, *v;
  float decay, strength;
  int64_t key_dim, value_dim;
  bool corrects;
};

struct ScanGradients {
  float *dq, *dk, *dv;
  float drate, dstrength;
};

struct Kernels {
  const char* name;
  int64_t tile_rows;  // products are fastest on multiples of these two
  int64_t tile_columns;
  int64_t block_columns;  // the most columns that one call of multiply takes

  // `next` is optional: the product that this thread is likely to be given after this one.
  void (*multiply)(const Product& product, const Product* next, void* scratch);
  // For any number of columns, an f32 output and a b that is not quantised. Null where the CPU has no
  // instruction for it.
  int64_t int16_tile_rows;
  int64_t int16_tile_columns;
  void (*multiply_int16)(const Product& product, void* scratch);
  // Packs nothing, so it wins when there are few rows. Needs a and b contiguous along the depth.
  void (*multiply_unpacked)(const Product& product);

  // `weights` is the whole matrix, [columns, depth].
  void (*quantize_panel)(const Matrix& weights, int64_t columns, int64_t depth, const QuantizedMatrix& to,
                         int64_t panel);
  // The same at 8 bits for the transpose of `from`, whose first input is 0: its inputs become the columns.
  void (*quantize_turned_panel)(const QuantizedBlock& from, const QuantizedMatrix& to, int64_t panel);
  // One row, in the form that suits those weights.
  void (*quantize_inputs)(Floats x, int64_t depth, const QuantizedMatrix& weights, void* row);
  void (*multiply_quantized)(const QuantizedProduct& product);
  // The weights of one output.
  void (*dequantize_column)(const QuantizedMatrix& weights, int64_t column, int64_t depth, Floats out);

  // out = scale * x + y, where y is optional. Here and below an output may be one of the inputs.
  void (*scale_add)(float scale, Floats x, Floats y, Floats out, int64_t count);
  float (*dot)(Floats x, Floats y, int64_t count);
  float (*max)(const float* x, int64_t count);
  // out = exp(x - shift), optionally; returns the sum. No x is far above the shift.
  float (*exp_sum)(const float* x, float shift, Floats out, int64_t count);

  // Up to a block of one head's keys or values. `bf16` is the QueryBlock's.
  void (*pack_head)(const Matrix& rows, int64_t count, int64_t head_dim, bool bf16, float* block);
  void (*attend_block)(const QueryBlock& queries, float* scratch);
  void (*attend_block_backward)(const QueryBlock& queries, const QueryBlockGradients& gradients,
                                float* scratch);
  void (*attend)(const KeySpan& span);

  void (*norm)(const NormRow& row, Floats bias, Floats y);
  // dx = start + the gradient, where start is optional; adds to dweight if that is not null.
  void (*norm_backward)(const NormRow& row, Floats dy, Floats start, Floats dx, float* dweight);
  // `table` is one row of a rotary table; `sign` is -1 to invert.
  void (*rotary)(Floats x, const float* table, float sign, int64_t heads, int64_t head_dim, Floats y);
  decltype(rotary) interleaved_rotary;
  // `function` is an op::Nonlinearity; up and dup are optional.
  void (*activation)(int function, Floats x, Floats up, Floats y, int64_t count);
  void (*activation_backward)(int function, Floats x, Floats up, Floats dy, Floats dx, Floats dup,
                              int64_t count);
  // See op::ClampedGate. Without dy, `out` gets y; with it, dx.
  void (*clamped_gate)(float limit, float sharpness, Floats x, Floats up, Floats dy, Floats out, Floats dup,
                       int64_t count);
  // y = a * b + c; c is optional.
  void (*multiply_add)(Floats a, Floats b, Floats c, Floats y, int64_t count);
  // `after` may be `before`. `error` gets v - k'S, and y is optional.
  void (*scan_step)(const ScanToken& token, const float* before, float* after, float* error, float* y);
  // Turns the gradient of the state after the token into that of the state before it.
  void (*scan_step_backward)(const ScanToken& token, const float* before, const float* error, const float* dy,
                             float* dstate, ScanGradients& gradients);
  void (*adamw)(const AdamWStep& step, const AdamWState& state, int64_t count);

  // Repeats the instructions that products of that kind use, on registers. Returns the operations done.
  double (*run_at_peak)(Arithmetic kind, int64_t rounds);
};

extern const Kernels kPortableKernels;
#if defined(__x86_64__)
extern const Kernels kAvx2Kernels;
extern const Kernels kAvxVnniKernels;
extern const Kernels kAvx512BwKernels;
extern const Kernels kAvx512Kernels;
extern const Kernels kAvx512Bf16Kernels;
extern const Kernels kAmxKernels;
#elif defined(__aarch64__)
extern const Kernels kNeonDotKernels;
extern const Kernels kNeonI8mmKernels;
#endif

}  // namespace shoal::cpu
