#include "shoal/backends/shape/work.h"

#include <algorithm>
#include <boost/pfr/core.hpp>
#include <cmath>

#include "shoal/backends/cpu/ops/head_loss.h"
#include "shoal/backends/cpu/ops/quantized.h"

namespace shoal {
namespace {

double real(size_t count) { return static_cast<double>(count); }

// Of every tensor in a structure.
template <class T>
double bytes_in(const T& value) {
  double bytes = 0;
  if constexpr (std::is_same_v<T, Tensor>) {
    bytes = value ? real(value.byte_size()) : 0;
  } else if constexpr (std::is_aggregate_v<T>) {
    boost::pfr::for_each_field(value, [&](const auto& field) { bytes += bytes_in(field); });
  } else if constexpr (std::ranges::range<T>) {
    for (const auto& item : value) bytes += bytes_in(item);
  }
  return bytes;
}

Unit floating_unit(const Tensor& a, const Tensor& b) {
  return a.dtype() == DType::bf16 && b.dtype() != DType::f32 ? Unit::bf16 : Unit::f32;
}

// `count` products of [rows, depth] and [depth, columns]. Thin ones repay less of their packing and of their
// passes over the output.
Work products(Unit unit, double count, double rows, double columns, double depth) {
  const bool is_packed = rows > cpu::kPackingInRows && unit != Unit::int8 && unit != Unit::int4;
  const double operations = 2 * count * rows * columns * depth;
  if (!is_packed) return {unit, operations, operations};
  const double packed_rows = rows + cpu::kPackingInRows * std::ceil(rows / cpu::kMaxProductRows);
  return {unit, operations,
          2 * count * packed_rows * (columns + cpu::kReadingInColumns) * (depth + cpu::kReadingInColumns)};
}

// How the rows of a linear layer fall to its groups, if each picks one at random.
struct GroupRows {
  GroupRows(int64_t rows, size_t groups) {
    const double all = real(rows);
    used = std::max(1.0, real(groups) * (1 - std::pow(1 - 1 / real(groups), all)));
    each = all / used;
  }

  double used;
  double each;
};

// The keys that a query sees, on average, among the last `fresh` of `length` tokens.
double mean_keys(double length, double fresh, int64_t window) {
  const auto seen_by_first = [&](double count) {
    const double full = window > 0 ? std::min(count, real(window)) : count;
    return full * (full + 1) / 2 + (count - full) * full;
  };
  return (seen_by_first(length) - seen_by_first(length - fresh)) / fresh;
}

class WorkCounter {
 public:
  WorkCounter(const Expected& expected, std::vector<Work>& work) : expected_(expected), work_(work) {}

  template <class Operation>
  void operator()(const Operation& op) {
    if constexpr (requires { op.traffic.group; }) {
      sending(op.traffic.group, real(op::bytes_sent(op)));
    } else if constexpr (requires { op::bytes_sent(op); }) {
      sending(op.group, real(op::bytes_sent(op)));
    } else {
      work_.push_back({.bytes = bytes_in(op)});
    }
  }

  void operator()(const op::AllReduce& op) { sending(op.group, real(op::bytes_sent(op)), 2); }
  void operator()(const op::Offload& op) {
    work_.push_back({.bytes = bytes_in(op), .file_bytes = bytes_in(op)});
  }
  void operator()(const op::Reload& op) {
    work_.push_back({.bytes = bytes_in(op), .file_bytes = bytes_in(op)});
  }

  void operator()(const op::Exchange& op) {
    const auto is_sent = [](const op::Patch& patch) { return patch.size() > 0; };
    const auto peers = std::ranges::count_if(op.sent, is_sent);
    sending(op.group, real(op::bytes_sent(op)), peers > 0 ? 1 : 0);
    if (peers == 1) work_.back().peer = std::ranges::find_if(op.sent, is_sent) - op.sent.begin();
  }

  void operator()(const op::Send& op) {
    sending(op.group, real(op::bytes_sent(op)));
    work_.back().peer = op.member;
  }
  void operator()(const op::Receive& op) { sending(op.group, 0, 0); }

  void operator()(const op::GradNorm& op) {
    sending(op.group, real(sizeof(double) * (op.group.size() - 1)));
    work_.back().bytes = bytes_in(op);
  }

  void operator()(const op::TakeRows& op) { work_.push_back({.bytes = 2 * bytes_in(op.y)}); }
  void operator()(const op::TakeRowsBackward& op) { work_.push_back({.bytes = 3 * bytes_in(op.dy)}); }
  void operator()(const op::AdamW& op) { work_.push_back({.bytes = 1.5 * bytes_in(op)}); }

  void operator()(const op::Linear& op) {
    const op::LinearWeights& weights = op.groups.front();
    const GroupRows rows(op.x.rows(), op.groups.size());
    const double in = real(op.x.columns());
    const double out = real(op.y.columns());
    by_weight(forward_unit(op.x, weights.weight), rows.used, rows.each, weights.weight);
    if (weights.adapters.empty() || !weights.adapters[0].a) return;
    const Tensor& a = weights.adapters[0].a;
    work_.push_back(products(floating_unit(op.x, a), rows.used, rows.each, real(a.rows()), in));
    work_.push_back(products(floating_unit(op.x, a), rows.used, rows.each, out, real(a.rows())));
  }

  void operator()(const op::LinearBackward& op) {
    const op::LinearWeights& weights = op.groups.front();
    const GroupRows rows(op.dy.rows(), op.groups.size());
    const Unit unit = floating_unit(op.dy, weights.weight);
    if (op.dx.tensor) back_by_weight(op.dy, rows.used, rows.each, weights.weight);
    into_gradient(unit, rows.used, rows.each, op.dgroups.front().weight);
    if (weights.adapters.empty() || !weights.adapters[0].a) return;
    if (op.dx.tensor) by_weight(unit, rows.used, rows.each, weights.adapters[0].a);
    by_weight(unit, rows.used, rows.each, weights.adapters[0].b);
    into_gradient(unit, rows.used, rows.each, op.dgroups.front().lora_a);
    into_gradient(unit, rows.used, rows.each, op.dgroups.front().lora_b);
  }

  void operator()(const op::HeadLinear& op) {
    work_.push_back(products(floating_unit(op.x, op.weight), real(op.heads), real(op.x.rows()),
                             real(op.rows.count), real(op.weight.columns())));
    work_.back().bytes = bytes_in(op.weight) * real(op.heads * op.rows.count) / real(op.weight.rows());
  }

  void operator()(const op::AddColumns& op) { work_.push_back({.bytes = 3 * bytes_in(op.columns)}); }

  void operator()(const op::SquaredNorms& op) {
    work_.push_back(products(floating_unit(op.lora.b, op.lora.a), 1, real(op.lora.b.rows()),
                             real(op.lora.a.columns()), real(op.lora.a.rows())));
    work_.back().bytes = bytes_in(op);
  }

  void operator()(const op::HeadLoss& op) {
    const double targets = std::max(1.0, real(op.x.rows()) * expected_.target_share);
    const double chunks = std::ceil(targets / cpu::kHeadChunkRows);
    if (op.weight) by_weight(forward_unit(op.x, op.weight), chunks, targets / chunks, op.weight);
    if (const op::Logits& other = op.teacher; other.weight)
      by_weight(forward_unit(other.x, other.weight), chunks, targets / chunks, other.weight);
    if (op.weight && op.dx) back_by_weight(op.x, chunks, targets / chunks, op.weight);
    into_gradient(floating_unit(op.x, op.weight), chunks, targets / chunks, op.dweight);
    sending(op.group, 16 * targets * (op.group.size() - 1), static_cast<int>(chunks));
    work_.back().bytes = 3 * targets * real(op.vocabulary()) * sizeof(float);
  }

  void operator()(const op::Attention& op) { in_tiles(op.q, op.spec, 4, 4); }
  // It computes the scores again.
  void operator()(const op::AttentionBackward& op) { in_tiles(op.q, op.spec, 8, 10); }

  void operator()(const op::CachedAttention& op) {
    in_tiles(op.q, op.spec, 4, 4);
    const double keys = mean_keys(expected_.cached_tokens + expected_.example_tokens, 1, op.spec.window);
    const double token_bytes =
        (bytes_in(op.key_pool) + bytes_in(op.value_pool)) / real(op.key_pool.rows() * op.key_pool.shape()[2]);
    work_.back().bytes = real(op.page_table.rows()) * keys * token_bytes;
  }

  void operator()(const op::CausalConv& op) { work_.push_back({.bytes = bytes_in(op.x) + bytes_in(op.y)}); }
  void operator()(const op::Scan& op) { by_state(op.in, op.spec, op.spec.corrects ? 7 : 5, 1); }
  // It steps through the states twice more.
  void operator()(const op::ScanBackward& op) { by_state(op.in, op.spec, 14, 2); }

 private:
  // Every operation reads or writes the state in the cache, which halves its speed.
  void by_state(const op::ScanInputs& in, const op::ScanSpec& spec, double each, double repeats) {
    const double operations = each * real(in.v.size()) * real(spec.key_dim);
    work_.push_back({Unit::f32, operations, 2 * repeats * operations});
    work_.back().bytes = bytes_in(in);
  }

  static Unit forward_unit(const Tensor& x, const Tensor& weight) {
    if (!is_quantized(weight.dtype())) return floating_unit(x, weight);
    return 8 * weight.byte_size() > 7 * weight.size() ? Unit::int8 : Unit::int4;
  }

  void sending(const Group& group, double bytes, int rounds = 1) {
    work_.push_back({.sent_bytes = bytes, .rounds = group.size() > 1 ? rounds : 0, .group = group});
  }

  Unit narrowed(Unit unit, double rows, const Tensor& weight) const {
    const double least = std::min({rows, real(weight.rows()), real(weight.columns())});
    const bool narrows = expected_.narrows_products && unit == Unit::f32 && !is_quantized(weight.dtype());
    return narrows && least >= cpu::kLeastNarrowedSize ? Unit::int16 : unit;
  }

  void by_weight(Unit unit, double count, double rows, const Tensor& weight) {
    work_.push_back(
        products(narrowed(unit, rows, weight), count, rows, real(weight.rows()), real(weight.columns())));
    work_.back().bytes = count * bytes_in(weight);
  }

  void back_by_weight(const Tensor& dy, double count, double rows, const Tensor& weight) {
    const bool is_integer = is_quantized(weight.dtype()) && expected_.rounds_gradients;
    by_weight(is_integer ? Unit::int8 : floating_unit(dy, weight), count, rows, weight);
    // Turning the weight takes about as long as multiplying it by this many rows.
    constexpr double kTurningInRows = 32;
    if (is_integer) work_.back().effort *= 1 + kTurningInRows / rows;
  }

  void into_gradient(Unit unit, double count, double rows, const Tensor& gradient) {
    if (!gradient) return;
    work_.push_back(products(narrowed(unit, rows, gradient), count, real(gradient.rows()),
                             real(gradient.columns()), rows));
    work_.back().bytes = 2 * count * bytes_in(gradient);
  }

  // Tiles overhang the diagonal, and a score's softmax takes about as long as 16 more elements of a head.
  void in_tiles(const Tensor& q, const op::AttentionSpec& spec, double needed, double done) {
    const double fresh = expected_.example_tokens;
    const double keys = mean_keys(expected_.cached_tokens + fresh, fresh, spec.window);
    const double overhang = std::min<double>(fresh, cpu::kAttentionBlock) / 4;
    work_.push_back({q.dtype() == DType::bf16 ? Unit::attention_bf16 : Unit::attention_f32,
                     needed * real(q.size()) * keys,
                     done * real(q.size()) * (keys + overhang) * (1 + 16 / real(spec.head_dim))});
  }

  const Expected& expected_;
  std::vector<Work>& work_;
};

size_t rounded_input_bytes(int64_t rows, int64_t width, const Tensor& weight) {
  return is_quantized(weight.dtype())
             ? rows * cpu::quantized_row_bytes(cpu::ceil_div(width, cpu::kQuantizedGroup))
             : 0;
}

// Of a gradient that goes back through a weight as integers.
std::vector<size_t> turning_scratch(int64_t rows, const Tensor& weight, const Tensor& dx,
                                    const Expected& expected) {
  if (!dx || !is_quantized(weight.dtype()) || !expected.rounds_gradients) return {};
  const int64_t outputs = std::min(weight.size() / dx.columns(), cpu::kTurnedOutputs);
  return {dx.dtype() == DType::bf16 ? byte_size_of(DType::f32, {rows, dx.columns()}) : 0,
          byte_size_of(DType::int8, {dx.columns(), outputs}), rounded_input_bytes(rows, outputs, weight)};
}

size_t packed_head_bytes(int64_t keys, const Tensor& k, const op::AttentionSpec& spec) {
  return 2 * cpu::ceil_div(keys, cpu::kAttentionBlock) * (k.columns() / spec.head_dim) *
         cpu::block_floats(spec.head_dim) * sizeof(float);
}

std::vector<size_t> head_scratch(const op::HeadLoss& op, const Expected& expected) {
  // Chunks are of equal size, so with fewer targets they can be larger.
  const int64_t chunks = cpu::ceil_div(std::max<int64_t>(op.x.rows(), 1), cpu::kHeadChunkRows);
  const int64_t rows = expected.target_share < 1 ? std::min(op.x.rows(), cpu::kHeadChunkRows)
                                                 : cpu::ceil_div(op.x.rows(), chunks);
  const size_t logits = rows * op.vocabulary();
  const bool has_copy = op.x.dtype() == DType::bf16 && op.wants_gradients();
  std::vector<size_t> sizes;
  for (const op::Logits& head : {op.student(), op.teacher}) {
    if (!head.x) continue;
    sizes.insert(sizes.end(),
                 {4 * logits, byte_size_of(head.x.dtype(), {rows, head.x.columns()}),
                  head.cap > 0 ? 4 * logits : 0, rounded_input_bytes(rows, head.x.columns(), head.weight)});
  }
  sizes.push_back(has_copy ? 2 * logits : 0);
  return sizes;
}

}  // namespace

void add_work(const op::Operation& operation, const Expected& expected, std::vector<Work>& work) {
  std::visit(WorkCounter(expected, work), operation);
}

std::vector<size_t> scratch_bytes(const op::Operation& operation, const Expected& expected) {
  if (const auto* op = std::get_if<op::HeadLoss>(&operation)) return head_scratch(*op, expected);
  if (const auto* op = std::get_if<op::Linear>(&operation)) {
    const size_t bytes = rounded_input_bytes(op->x.rows(), op->x.columns(), op->groups.front().weight);
    return {bytes / op->groups.size()};
  }
  if (const auto* op = std::get_if<op::LinearBackward>(&operation)) {
    return turning_scratch(op->dy.rows() / std::ssize(op->groups), op->groups.front().weight, op->dx.tensor,
                           expected);
  }
  if (const auto* op = std::get_if<op::Attention>(&operation))
    return {packed_head_bytes(op->k.rows(), op->k, op->spec)};
  if (const auto* op = std::get_if<op::AttentionBackward>(&operation)) {
    const size_t per_head = byte_size_of(DType::f32, op->q.shape());
    return {packed_head_bytes(op->k.rows(), op->k, op->spec), per_head, per_head};
  }
  if (const auto* op = std::get_if<op::ScanBackward>(&operation))
    return std::vector(2, byte_size_of(DType::f32, {op->in.rates.size(), op->spec.key_dim}));
  if (const auto* op = std::get_if<op::CachedAttention>(&operation)) {
    const auto cached = static_cast<int64_t>(expected.cached_tokens);
    const int64_t keys =
        cached + static_cast<int64_t>(expected.example_tokens) - op::first_visible(cached, op->spec.window);
    return {packed_head_bytes(keys, op->k, op->spec)};
  }
  return {};
}

}  // namespace shoal
