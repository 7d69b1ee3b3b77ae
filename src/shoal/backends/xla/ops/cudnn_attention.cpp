// cuDNN's fused attention, through the custom calls of XLA's CUDA plugin. It takes [rows, length, heads,
// head_dim] under a causal mask, so each segment is given a row.
#include <fmt/core.h>

#include "shoal/backends/xla/ops/attention.h"
#include "shoal/backends/xla/ops/segments.h"

namespace shoal::xla {
namespace {

class RowLayout {
 public:
  RowLayout(Value segments, const SegmentRows& rows) : rows_(rows) {
    if (rows.are_full) return;
    const Value is_real = differs(segments, 0);
    const Value row = running(Fold::sum, to(starts_run(segments) & is_real, Type::i32)) - 1;
    places_ = where(is_real, row * rows.length + indices(segments, 0) - run_starts(segments), -1);
    tokens_ = reshape(inverted(places_, rows.rows * rows.length), {rows.rows, rows.length});
    // A row that is left over gets one token of zeros.
    lengths_ = larger(flat(sum(to(tokens_ >= 0, Type::i32))), 1);
  }

  Value to_rows(Value by_token) const {
    if (!rows_.are_full) return take_or(by_token, tokens_);
    Shape dims = by_token.dims();
    dims[0] = rows_.length;
    dims.insert(dims.begin(), rows_.rows);
    return reshape(by_token, dims);
  }

  // From [rows, heads, length, width].
  Value to_tokens(Value by_head) const {
    const Value all = reshape(transpose(by_head, {0, 2, 1, 3}), {-1, by_head.dim(1), by_head.dim(3)});
    return rows_.are_full ? all : take_or(all, places_);
  }

  // Absent if the rows are full.
  Value lengths() const { return lengths_; }

 private:
  SegmentRows rows_;
  Value places_, tokens_, lengths_;
};

// An entry of XLA's CudnnfMHABackendConfig for one of the products.
std::string product_config(std::string_view name, int left_summed, int right_summed, int left_heads) {
  return fmt::format(R"("{}_dot_dimension_numbers": {{"lhs_contracting_dimensions": ["{}"], )"
                     R"("rhs_contracting_dimensions": ["{}"], "lhs_batch_dimensions": ["0", "{}"], )"
                     R"("rhs_batch_dimensions": ["0", "2"]}}, )",
                     name, left_summed, right_summed, left_heads);
}

std::string call_config(Value q, const op::AttentionSpec& spec, bool is_padded, bool is_backward) {
  const std::string products =
      is_backward
          ? product_config("bmm1_grad_gemm1", 2, 1, 1) + product_config("bmm1_grad_gemm2", 3, 1, 1) +
                product_config("bmm2_grad_gemm1", 2, 1, 1) + product_config("bmm2_grad_gemm2", 3, 3, 2)
          : product_config("bmm1", 3, 3, 2) + product_config("bmm2", 3, 1, 1);
  const std::string json = fmt::format(
      R"({{"operation_queue_id": "0", "cudnn_fmha_backend_config": {{{0}"algorithm": {{"algo_id": "0", )"
      R"("math_type": "TENSOR_OP_MATH", "tuning_knobs": {{"17": "1", "24": "0"}}, "is_cudnn_frontend": true, )"
      R"("workspace_size": "0"}}, "fmha_scale": {1}, "intermediate_tensor_shape": {{"element_type": "BF16", )"
      R"("dimensions": ["{2}", "{3}", "{4}", "{4}"], "layout": {{"minor_to_major": ["3", "2", "1", "0"]}}, )"
      R"("is_dynamic_dimension": [false, false, false, false]}}, "is_flash_attention": true, "mask_type": "{5}", )"
      R"("dropout_rate": 0, "seed": 42, "sliding_window_length": {6}, "max_seg_per_batch": 1, )"
      R"("is_paged_attention": false}}}})",
      products, spec.scale, q.dim(0), q.dim(2), q.dim(1), is_padded ? "PADDING_CAUSAL" : "CAUSAL",
      spec.window < q.dim(1) ? spec.window : 0);
  std::string escaped;
  for (const char letter : json) escaped += letter == '"' ? std::string("\\22") : std::string(1, letter);
  return escaped;
}

// Results of rank 4 are declared [rows, heads, length, head_dim], and lie in memory as the operands do.
std::string layouts_text(const ArrayTypes& types, bool are_results) {
  constexpr std::array kRowMajor = {"0", "[1, 0]", "[2, 1, 0]", "[3, 2, 1, 0]"};
  std::string text;
  for (const ArrayType& type : types) {
    const size_t rank = type.dims.size();
    text += fmt::format("{}dense<{}> : tensor<{}xindex>", text.empty() ? "" : ", ",
                        are_results && rank == 4 ? "[3, 1, 2, 0]" : kRowMajor[rank - 1], rank);
  }
  return text;
}

ArrayType heads_first(Value rows) {
  return {rows.type(), {rows.dim(0), rows.dim(2), rows.dim(1), rows.dim(3)}};
}

Values call_cudnn(Values operands, ArrayTypes results, const RowLayout& layout, const op::AttentionSpec& spec,
                  bool is_backward) {
  const Value lengths = layout.lengths();
  if (lengths) operands.insert(operands.end(), {lengths, lengths});  // of queries, and of keys
  results.push_back({Type::u8, {0}});                                // a workspace, which XLA sizes
  return operands[0].builder().emit_many(
      "custom_call", operands, results,
      fmt::format(
          R"(call_target_name = "__cudnn$fmhaSoftmax{}", api_version = 2 : i32, backend_config = "{}", )"
          "operand_layouts = [{}], result_layouts = [{}]",
          is_backward ? "Backward" : "",
          call_config(operands[0], spec, static_cast<bool>(lengths), is_backward),
          layouts_text(types_of(operands), false), layouts_text(results, true)));
}

}  // namespace

Values cudnn_attention(const AttentionInputs& in, const op::AttentionSpec& spec, const SegmentRows& rows) {
  const RowLayout layout(in.segments, rows);
  const Value q = layout.to_rows(in.q);
  const Values out =
      call_cudnn({q, layout.to_rows(in.k), layout.to_rows(in.v)},
                 {heads_first(q), {Type::f32, {q.dim(0), q.dim(2), q.dim(1)}}}, layout, spec, false);
  return {layout.to_tokens(out[0]), reshape(layout.to_tokens(column(out[1])), {in.q.dim(0), -1})};
}

Values cudnn_attention_backward(const AttentionInputs& in, const op::AttentionSpec& spec,
                                const SegmentRows& rows) {
  const RowLayout layout(in.segments, rows);
  const Value q = layout.to_rows(in.q);
  const Value k = layout.to_rows(in.k);
  const Value v = layout.to_rows(in.v);
  const Value log_sums = transpose(layout.to_rows(in.log_sums), {0, 2, 1});
  const Values out = call_cudnn({q, k, v, log_sums, layout.to_rows(in.dy), layout.to_rows(in.y)},
                                {heads_first(q), heads_first(k), heads_first(v)}, layout, spec, true);
  return {layout.to_tokens(out[0]), layout.to_tokens(out[1]), layout.to_tokens(out[2])};
}

}  // namespace shoal::xla
