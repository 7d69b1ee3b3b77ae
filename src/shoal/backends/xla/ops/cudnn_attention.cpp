// cuDNN's fused attention, through the custom calls of XLA's CUDA plugin. It takes [rows, length, heads,
// head_dim] under a causal mask, so each segment is given a row. Ragged segments go to rows of a few lengths,
// in rounds of about as many places as the shard has tokens: neither the program nor its memory depends on
// the data. cuDNN's packed layout would save the copies, but needs a Hopper card.
#include <fmt/format.h>

#include "shoal/backends/xla/ops/attention.h"
#include "shoal/backends/xla/ops/segments.h"

namespace shoal::xla {
namespace {

// The rows of one call.
struct Round {
  Shape dims;     // rows, length
  Value tokens;   // [rows, length], or -1; absent if the rows are full
  Value lengths;  // [rows]; likewise

  Value rows_of(Value by_token) const {
    if (tokens) return take_or(by_token, tokens);
    Shape all = dims;
    all.insert(all.end(), by_token.dims().begin() + 1, by_token.dims().end());
    return reshape(by_token, all);
  }
};

// `attend` gives values [rows, heads, length, width], which come back as `zeros` are: [tokens, heads, width].
Values in_rounds(Value segments, const SegmentRows& rows, Values zeros,
                 const std::function<Values(const Round&)>& attend) {
  const auto run = [&](const Round& round, Values results) {
    const Values by_head = attend(round);
    for (size_t i = 0; i < results.size(); ++i) {
      const Value all =
          reshape(transpose(by_head[i], {0, 2, 1, 3}), {-1, by_head[i].dim(1), by_head[i].dim(3)});
      results[i] = round.tokens ? put(results[i], flat(round.tokens), all) : all;
    }
    return results;
  };
  const int64_t tokens = segments.size();
  if (rows.are_full) return run({{tokens / rows.length, rows.length}}, zeros);

  // At each segment's first token its length, and 0 elsewhere.
  const Value sizes =
      put_sums(full_like(segments, 0), run_starts(segments), to(differs(segments, 0), Type::i32));
  constexpr int64_t kShortRow = 128;
  for (int64_t length = rows.length, shorter = 0; length > 0; length = shorter) {
    shorter = length > kShortRow ? pieces_in(length / 4, kRowMultiple) * kRowMultiple : 0;
    const int64_t count = pieces_in(tokens, length);
    const int64_t most_rounds = pieces_in(std::max<int64_t>(tokens / (shorter + 1), 1), count);
    const Value numbers = numbered((sizes > shorter) & (sizes <= length));
    const Value firsts = inverted(numbers, most_rounds * count);
    const Value rounds = (reduce_all(Fold::max, numbers) + count) / count;
    zeros = repeat(rounds, most_rounds, zeros, [&](Value index, const Values& so_far) {
      const Value first = slice_at(firsts, 0, index * count, count);
      const Value lengths = take_or(sizes, first);
      const Value place = iota(first.builder(), {length});
      // A row that is left over gets one token of zeros.
      return run(
          {{count, length}, where(place < column(lengths), column(first) + place, -1), larger(lengths, 1)},
          so_far);
    });
  }
  return zeros;
}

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

// Going back, cuDNN sums dq in f32, and keeps dk and dv for every head of queries.
int64_t workspace_bytes(Value q, bool is_backward) {
  return is_backward ? 8 * q.size() + 4 * q.size() / q.dim(3) : 0;
}

Values call_cudnn(Values operands, ArrayTypes results, const Round& round, const op::AttentionSpec& spec,
                  bool is_backward, bool is_stand_in) {
  if (round.lengths) operands.insert(operands.end(), 2, round.lengths);  // of queries, and of keys
  // XLA sizes the workspace of the real call.
  results.push_back({Type::u8, {is_stand_in ? workspace_bytes(operands[0], is_backward) : 0}});
  return operands[0].builder().emit_many(
      "custom_call", operands, results,
      fmt::format(
          R"(call_target_name = "{}fmhaSoftmax{}", api_version = 2 : i32, backend_config = "{}", )"
          "operand_layouts = [{}], result_layouts = [{}]",
          is_stand_in ? "stand_in_" : "__cudnn$", is_backward ? "Backward" : "",
          is_stand_in ? "" : call_config(operands[0], spec, static_cast<bool>(round.lengths), is_backward),
          layouts_text(types_of(operands), false), layouts_text(results, true)));
}

}  // namespace

Values cudnn_attention(const AttentionInputs& in, const op::AttentionSpec& spec, const SegmentRows& rows) {
  const Values zeros = {full_like(in.q, 0),
                        full(in.q.builder(), Type::f32, {in.q.dim(0), in.q.dim(1), 1}, 0)};
  const Values out = in_rounds(in.segments, rows, zeros, [&](const Round& round) {
    const Value q = round.rows_of(in.q);
    const Values made = call_cudnn({q, round.rows_of(in.k), round.rows_of(in.v)},
                                   {heads_first(q), {Type::f32, {q.dim(0), q.dim(2), q.dim(1)}}}, round, spec,
                                   false, rows.is_stand_in);
    return Values{made[0], column(made[1])};
  });
  return {out[0], reshape(out[1], {in.q.dim(0), -1})};
}

Values cudnn_attention_backward(const AttentionInputs& in, const op::AttentionSpec& spec,
                                const SegmentRows& rows) {
  const Values zeros = {full_like(in.q, 0), full_like(in.k, 0), full_like(in.v, 0)};
  return in_rounds(in.segments, rows, zeros, [&](const Round& round) {
    const Value q = round.rows_of(in.q);
    const Value k = round.rows_of(in.k);
    const Value v = round.rows_of(in.v);
    const Value log_sums = transpose(round.rows_of(in.log_sums), {0, 2, 1});
    return call_cudnn({q, k, v, log_sums, round.rows_of(in.dy), round.rows_of(in.y)},
                      {heads_first(q), heads_first(k), heads_first(v)}, round, spec, true, rows.is_stand_in);
  });
}

}  // namespace shoal::xla
