// Everything a backend can be asked to compute.
//
// An operation is a plain struct: inputs, attributes, then outputs, which the caller has allocated.
// Whatever changes from step to step is a tensor, never an attribute, so a step can be compiled once.
// Floating tensors are f32 or bf16 in any mix unless a comment says f32; sums are always taken in f32.
// T is the number of tokens in the batch. An optional tensor that is not wanted is left absent.
#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "shoal/tensor/collectives.h"

namespace shoal::op {

// Where the gradient of an activation goes. Gradients of parameters are f32 and are always added to.
struct Grad {
  Tensor tensor;
  bool accumulate = false;
};

// The rows that an adapter's operation changes: those for which `adapters` (i32 [rows]) holds its index, or
// without that, all.
struct AdapterRows {
  Tensor adapters;
  int32_t index = 0;
};

// ---- Making and moving values

// y = mean + stddev * N(0, 1), each element a function of `key` and its index alone.
struct Fill {
  static constexpr auto kName = "fill";
  float mean = 0;
  float stddev = 0;
  uint64_t key = 0;
  Tensor y;
  PartOf part;
};

// y = a + b, or a converted to y's type without b. y may be a or b.
struct Add {
  static constexpr auto kName = "add";
  Tensor a, b;
  Tensor y;
};

// y = a + scale * b in those rows, and a in the others. Without a, it counts as zeros.
struct AddScaled {
  static constexpr auto kName = "add_scaled";
  Tensor a, b;
  float scale = 1;
  AdapterRows rows;
  Tensor y;
};

// y = x * factors. The factors are [rows, n], or [n] for all rows alike, and each of the n has an equal run
// of a row.
struct Multiply {
  static constexpr auto kName = "multiply";
  Tensor x, factors;
  Tensor y;
};

// The gradient of the factors: f32, in their shape. That of x is a Multiply.
struct FactorGradient {
  static constexpr auto kName = "factor_gradient";
  Tensor x, dy;
  Tensor dfactors;
};

// In those rows, column ids[i] of y gains column i of `columns`, unless that id is negative. Both are f32.
struct AddColumns {
  static constexpr auto kName = "add_columns";
  Tensor columns, ids;
  AdapterRows rows;
  Tensor y;  // updated
};

// y[i] is the place of ids[i] in `among`, or -1 if it is negative or not there. All are i32.
struct FindIds {
  static constexpr auto kName = "find_ids";
  Tensor ids, among;
  Tensor y;
};

// y[i] = table[ids[i]], or zeros where the id is negative. The table may be i32, if y is.
struct TakeRows {
  static constexpr auto kName = "take_rows";
  Tensor table, ids;
  Tensor y;
};

struct TakeRowsBackward {
  static constexpr auto kName = "take_rows_backward";
  Tensor ids, dy;
  Grad dtable;
};

// table[ids[i]] = rows[i], where the two have one type, which may be i32. No id comes twice.
struct PutRows {
  static constexpr auto kName = "put_rows";
  Tensor rows, ids;
  Tensor table;  // updated
};

// A row of `whole` is so many equal runs, such as heads, and in each the parts' runs lie side by side.
struct SplitColumns {
  static constexpr auto kName = "split_columns";
  Tensor whole;
  std::vector<Tensor> parts;
  int64_t runs = 1;
};

struct JoinColumns {
  static constexpr auto kName = "join_columns";
  std::vector<Tensor> parts;
  Tensor whole;
  int64_t runs = 1;
};

// Zeroes elements with probability `rate` and scales the rest up. Its backward is itself.
// The mask depends only on the token's key, the site and the column.
struct Dropout {
  static constexpr auto kName = "dropout";
  Tensor x;
  Tensor token_keys;  // i32 [T, 2]: 64 random bits for each token
  uint64_t site = 0;
  float rate = 0;
  Tensor y;
  int64_t first_column = 0;  // of x, where ranks split its columns
};

// Rounds a weight matrix to y's type, int8 or int4, in groups of 32 inputs that each have a scale. y can then
// be the weight of a Linear or a HeadLoss, which round their inputs to integers too, or the table of a
// TakeRows. Gradients pass through those as if their inputs had not been rounded; y itself gets none.
struct Quantize {
  static constexpr auto kName = "quantize";
  Tensor weight;
  bool transposed = false;
  Tensor y;
  int64_t first_row = 0;  // a multiple of 32: `weight`, if not transposed, may be just some of y's rows
};

// ---- Layers

struct Lora {
  Tensor a;  // [rank, in]; absent if this adapter leaves the layer alone
  Tensor b;  // [out, rank]
  float scale = 1;
};

struct LinearWeights {
  Tensor weight;  // [out, in], or [in, out] if transposed
  Tensor bias;    // optional
  bool transposed = false;
  std::vector<Lora> adapters;
  bool is_exact = false;  // a backend that narrows f32 products leaves this one alone
};

// y = x W' + bias + scale * (x A') B'.
// With `group_offsets` (i32 [groups + 1]), rows offsets[g] up to offsets[g + 1] use groups[g], and rows past
// the last offset become zeros. Without it there is one group.
// With `row_adapters` (i32 [rows]) each row names its adapter, or none by -1. Without it all use the first.
struct Linear {
  static constexpr auto kName = "linear";
  Tensor x;
  std::vector<LinearWeights> groups;
  Tensor group_offsets;
  Tensor row_adapters;
  Tensor y;
  Tensor low_rank;  // optional, [rows, rank]: scale * x A' in adapted rows, which the backward needs
};

// Each is optional.
struct LinearGrads {
  Tensor weight, bias, lora_a, lora_b;
};

// For a Linear without `row_adapters`. x is needed only for the gradients of weight and lora_a.
struct LinearBackward {
  static constexpr auto kName = "linear_backward";
  Tensor x;
  std::vector<LinearWeights> groups;
  Tensor group_offsets;
  Tensor low_rank;
  Tensor dy;
  Grad dx;  // optional
  std::vector<LinearGrads> dgroups;
};

// Each head of x is multiplied by some of its own rows of the weight, which is [heads * rows of each, depth]:
// y = x W', where a head of x has `depth` elements; or if `transposed`, y = x W, and it is y's that have.
struct HeadLinear {
  static constexpr auto kName = "head_linear";
  Tensor x, weight;
  int64_t heads = 0;
  Range rows;
  bool transposed = false;
  Tensor y;
};

// DoRA's squared norms: those of the rows of W + scale * B A, taken as [out, in], or else of its columns.
struct SquaredNorms {
  static constexpr auto kName = "squared_norms";
  Tensor weight;
  bool transposed = false;
  Lora lora;
  bool of_columns = false;
  Tensor y;  // f32
};

// What DoRA does to each column of a layer's output. All are f32, and the bias is optional.
struct Magnitudes {
  Tensor wanted, squared_norms, bias;
};

// y = (x - bias) * wanted / norm + bias in those rows, and x in the others. A norm of 0 gives a factor of 0.
struct Rescale {
  static constexpr auto kName = "rescale";
  Tensor x;
  Magnitudes magnitudes;
  AdapterRows rows;
  Tensor y;
};

// For a Rescale of all rows. The norms count as constants.
struct RescaleBackward {
  static constexpr auto kName = "rescale_backward";
  Tensor x;
  Magnitudes magnitudes;
  Tensor dy;
  Tensor dx;
  Tensor dwanted;  // optional
};

// RMS norm, or layer norm if `centered`, over each run of weight.size() elements: a row, or one head of it.
struct Norm {
  static constexpr auto kName = "norm";
  Tensor x, weight;
  Tensor bias;  // optional
  float epsilon = 0;
  bool centered = false;
  Tensor y;
};

struct NormBackward {
  static constexpr auto kName = "norm_backward";
  Tensor x, weight, dy;
  float epsilon = 0;
  bool centered = false;
  Grad dx;
  Tensor dweight, dbias;  // optional
};

enum class Nonlinearity : uint8_t { silu, gelu, gelu_tanh, relu, relu_squared, sigmoid, softplus, exp, tanh };

// Unless the limit is 0, it takes the place of a function and its `up`: with g = min(x, limit),
// y = g * sigmoid(sharpness * g) * (clamp(up, -limit, limit) + 1).
struct ClampedGate {
  float limit = 0;
  float sharpness = 1;
};

// y = f(x), times `up` if that is present.
struct Activation {
  static constexpr auto kName = "activation";
  Tensor x, up;
  Nonlinearity function = Nonlinearity::silu;
  Tensor y;
  ClampedGate clamp;
};

struct ActivationBackward {
  static constexpr auto kName = "activation_backward";
  Tensor x, up, dy;
  Nonlinearity function = Nonlinearity::silu;
  Tensor dx, dup;
  ClampedGate clamp;
};

// ---- Attention

// Row t is scale * cos(position * frequencies), then the same with sin.
struct RotaryTable {
  static constexpr auto kName = "rotary_table";
  Tensor positions;    // i32 [T]
  Tensor frequencies;  // f32 [head_dim / 2], or [T, head_dim / 2]
  float scale = 1;
  Tensor table;  // f32 [T, head_dim]
};

// Turns elements i and i + head_dim / 2 of each head as a pair, or if `interleaved`, 2i and 2i + 1. Its
// backward is itself, inverted.
struct Rotary {
  static constexpr auto kName = "rotary";
  Tensor x, table;
  bool inverse = false;
  Tensor y;
  bool interleaved = false;
};

// Queries are [T, heads * head_dim]; keys and values [T, kv_heads * head_dim]. Consecutive query heads share
// a KV head. Attention is causal.
struct AttentionSpec {
  int64_t head_dim = 0;
  float scale = 1;
  int64_t window = 0;  // a token sees this many keys, itself included; 0 for all
  float cap = 0;       // unless 0, the scaled scores become cap * tanh(score / cap)
};

// The first key that the token at `position` sees.
constexpr int64_t first_visible(int64_t position, int64_t window) {
  return window > 0 && position >= window ? position + 1 - window : 0;
}

// A segment is a run of equal ids, and attention stays inside it. Id 0 is padding, whose rows become zeros.
// With `forks` (i32 [T]), segments are the branches of trees. A segment's first row names the row, in an
// earlier segment, that it goes on from, or has -1; it then sees all that that row does. A backend that
// compiles is given no forks.
struct Attention {
  static constexpr auto kName = "attention";
  Tensor q, k, v;
  Tensor segments;  // i32 [T]
  AttentionSpec spec;
  Tensor y;
  Tensor log_sums;  // f32 [T, heads]: the log of each softmax's denominator
  Tensor forks;
};

struct AttentionBackward {
  static constexpr auto kName = "attention_backward";
  Tensor q, k, v, segments, y, log_sums, dy;
  AttentionSpec spec;
  Tensor dq, dk, dv;
  Tensor forks;
};

constexpr int64_t int8_row_words(int64_t head_dim) { return 1 + (head_dim + 3) / 4; }

// Stores k and v in the pools, then attends to all that the pools hold of each token's sequence.
// Segment id s is the sequence whose pages row s - 1 of the table lists; its positions are consecutive.
// Pages behind the window of a sequence's first token here are not read, and may be listed as -1.
// All are stored before any is read, so sequences may share a page that one of them fills in this call.
// Without a pool for the values, the keys serve as values, and v must be k.
// An i32 pool holds int8: each of its rows is an f32 scale, then a byte for each element, padded to a word.
struct CachedAttention {
  static constexpr auto kName = "cached_attention";
  Tensor q, k, v;
  Tensor segments, positions;  // i32 [T]
  Tensor page_table;           // i32 [sequences, pages of the longest]
  AttentionSpec spec;
  Tensor key_pool, value_pool;  // [pages, kv_heads, page size, head_dim or int8_row_words], updated
  Tensor y;
  Tensor log_sums;  // optional, as Attention's

  // Given the values of those three tensors, throws Error unless they are as described above.
  void check(const int32_t* segment_ids, const int32_t* token_positions, const int32_t* table) const;
};

// ---- Recurrent layers
//
// Their state starts as zeros in each segment, or with Attention's `forks` as it is after the row that the
// segment goes on from. Rows of padding become zeros.

// In serving, a state outlasts the call, in a row of the pool. Tokens are taken in order, so a sequence may
// load what an earlier one of the same call has stored.
struct CarriedState {
  Tensor pool;    // f32 [rows, the state's size], updated; absent in training
  Tensor loads;   // i32 [T]: for a segment's first token, the row to start from; or -1
  Tensor stores;  // i32 [T]: the row that gets the state after this token; or -1
};

// y[t] = bias + the sum over j of weight[:, 0, j] * x[t - (taps - 1) + j]. Its state is the last taps - 1
// rows of x.
struct CausalConv {
  static constexpr auto kName = "causal_conv";
  Tensor x;
  Tensor weight;  // f32 [channels, 1, taps]
  Tensor bias;    // optional, f32
  Tensor segments;
  CarriedState state;
  Tensor y;
  Tensor forks;
};

struct CausalConvBackward {
  static constexpr auto kName = "causal_conv_backward";
  Tensor x, weight, segments, dy;
  Tensor dx;
  Tensor dweight, dbias;  // optional
  Tensor forks;
};

// Each head has a state S [key_dim, value_dim]. For each token,
//   S *= exp(-rate);  S += k (strength * (v - k'S))';  y = q'S
// which is the gated delta rule. Without `corrects` the term k'S is left out, which is Mamba-2's scan.
struct ScanInputs {
  Tensor q, k;              // [T, key heads * key_dim]; consecutive heads share a key head
  Tensor v;                 // [T, heads * value_dim]
  Tensor rates, strengths;  // f32 [T, heads]
};

struct ScanSpec {
  int64_t key_dim = 0;
  bool corrects = false;
};

struct Scan {
  static constexpr auto kName = "scan";
  ScanInputs in;
  Tensor segments;
  ScanSpec spec;
  CarriedState state;
  Tensor y;
  Tensor forks;
};

// It computes the states again, keeping one for each chunk of tokens.
struct ScanBackward {
  static constexpr auto kName = "scan_backward";
  ScanInputs in;
  Tensor segments, dy;
  ScanSpec spec;
  ScanInputs din;
  Tensor forks;
};

// ---- Mixture of experts

// Which experts each token goes to, and the order that puts each expert's rows together.
struct Routing {
  Tensor choices;  // i32 [T, k]: best first; -1 for padding
  Tensor seats;    // i32 [T, k]: the choice's row in expert order; -1 if it has none
  Tensor sources;  // i32 [T * k]: the token in each such row; -1 for rows left over
  Tensor offsets;  // i32 [experts + 1]
};

// Experts may be chosen by other scores than those that weigh them, and only from the best of equal groups. A
// group is as good as its two best scores together.
struct Preference {
  Tensor scores;  // f32 [T, experts]; without it, the logits
  int64_t groups = 1;
  int64_t chosen_groups = 1;
};

// Softmax, then the top k with ties to the lower index. Capacity and the balance loss are per example.
// Where ranks share examples, logits, examples and choices cover all their tokens, and everything else only
// this rank's, which begin at `first_token`.
struct Route {
  static constexpr auto kName = "route";
  Tensor logits;    // f32 [T, experts]
  Tensor examples;  // i32 [T]: a run of equal ids is an example; 0 is padding
  bool renormalize = false;
  float capacity_factor = 0;  // 0 seats every token
  Routing routing;
  Tensor weights;  // f32 [T, k]
  // Optional, f32 [experts + 2], added to: each expert's count of choices, then the balance loss and the
  // z-loss, both summed over tokens.
  Tensor statistics;
  int64_t first_token = 0;
  Preference preference;  // covers the tokens that the logits do
  // Where examples share rows, and none has a capacity: i32 [all their tokens, 2], each one's example and
  // row. A row then counts once for each time that it is listed. A backend that compiles is given none.
  Tensor members;
};

// The gradient through `weights`, plus that of token_weight * (balance * balance loss + z * z-loss).
struct RouteBackward {
  static constexpr auto kName = "route_backward";
  Tensor logits, examples;
  Routing routing;
  Tensor dweights;      // f32 [T, k]
  Tensor token_weight;  // f32 [1]
  bool renormalize = false;
  float balance = 0;
  float z = 0;
  Tensor dlogits;  // f32 [T, experts]
  int64_t first_token = 0;
  Tensor members;
};

// y[t] = the sum over a token's seated choices c of weights[t, c] * rows[seats[t, c]].
// The seats are a Route's. The weights and their gradient are f32.
struct Combine {
  static constexpr auto kName = "combine";
  Tensor rows, seats, weights;
  Tensor y;
};

struct CombineBackward {
  static constexpr auto kName = "combine_backward";
  Tensor rows, seats, weights, dy;
  Tensor drows, dweights;
};

// ---- Heads

// What a head's logits are made from; see HeadLoss.
struct Logits {
  Tensor x, weight, extra_ids, extra;
  float cap = 0;
};

// The cross-entropy of x W' against targets, with its gradients if they are wanted. The logits exist only
// a few rows at a time, and never for rows without a target, whose outputs are zeros.
struct HeadLoss {
  static constexpr auto kName = "head_loss";
  Tensor x;
  Tensor weight;         // [vocabulary, width]; without it, x is the logits, and f32
  Tensor targets;        // i32 [T]; negative for none
  Tensor token_weights;  // f32 [T], for gradients: they are those of the sum of these times the losses
  Tensor losses;         // f32 [T]
  Tensor correct;        // i32 [T]: 1 where the target is the first largest logit
  Tensor dx, dweight;    // optional
  // The members each hold some of the vocabulary, this one from `first_row` on. dx is then its share of a
  // sum.
  Group group;
  int64_t first_row = 0;
  // Optional: added to the logits as by AddColumns. Ids count from `first_row`.
  Tensor extra_ids;
  Tensor extra;   // f32 [T, ids]
  Tensor dextra;  // optional
  float cap = 0;  // unless 0, the logits then become cap * tanh(logit / cap)

  float temperature = 1;  // divides them last, and the teacher's too
  // Optional, over the same tokens of the vocabulary. The loss of a row with a target is then
  // KL(teacher, student), or if reversed KL(student, teacher), and none is correct.
  Logits teacher;
  bool is_reversed = false;

  bool wants_gradients() const { return dx || dweight || dextra; }
  Logits student() const { return {x, weight, extra_ids, extra, cap}; }
  int64_t vocabulary() const { return weight ? weight.rows() : x.columns(); }
};

// The columns of Sample::settings. Temperature 0 takes the first largest logit; top_k 0 is off; `uniform`,
// in [0, 1), picks among what top-k, top-p and min-p leave, applied in that order.
enum SampleSetting : uint8_t { kTemperature, kTopK, kTopP, kMinP, kUniform, kSampleSettings };

struct Sample {
  static constexpr auto kName = "sample";
  Tensor logits;    // f32 [rows, vocabulary]
  Tensor settings;  // f32 [rows, kSampleSettings]
  // Optional. For each token listed (i32 [rows, n]; -1 for none) a penalty and a bias (f32 [rows, n, 2]):
  // its logit is divided by the penalty, or multiplied if negative, and then the bias is added.
  Tensor adjusted_tokens, adjustments;
  Tensor allowed;    // optional, i32 [rows, ceil(vocabulary / 32)]: a bit for each token that may be chosen
  Tensor tokens;     // i32 [rows]; -1 if a logit is NaN or +inf, or none that is allowed is finite
  Tensor log_probs;  // optional, f32 [rows]: of that token, under the logits as given
  // Optional, with log_probs, i32 and f32 [rows, n]: the likeliest tokens under those logits, best first and
  // ties to the lower id. Where fewer than n are possible, the rest are -1.
  Tensor top_tokens, top_log_probs;
  Tensor forced;  // optional input, i32 [rows]: unless negative, the token to take whatever the settings say
};

// ---- Optimiser

struct GradNorm {
  static constexpr auto kName = "grad_norm";
  std::vector<Tensor> grads;
  Tensor norm;  // f32 [1]
  Group group;  // the norm is of all the members' gradients
};

// What the random bits of an element depend on, besides the count of updates.
struct RoundingNoise {
  uint64_t key = 0;
  PartOf part;
};

// Master, mean and variance are all f32, or all bf16. Then each is rounded up or down at random, with the
// odds that make the rounding unbiased, so that changes too small for bf16 still add up.
struct AdamWSlot {
  Tensor master, grad, mean, variance;  // all updated; the gradient is f32, and is left at zero
  Tensor rounded;                       // optional: receives the new master in its own type
  float weight_decay = 0;
  RoundingNoise noise;
};

// PyTorch's clip_grad_norm_ and AdamW. If the norm is not finite, only the gradients change.
struct AdamW {
  static constexpr auto kName = "adamw";
  Tensor learning_rate, grad_norm;  // f32 [1]
  double beta1 = 0;
  double beta2 = 0;
  float epsilon = 0;
  float clip = 0;  // 0 is off
  std::vector<AdamWSlot> slots;
  Tensor updates;  // i32 [1]: counts the updates made
};

using Operation =
    std::variant<Fill, Add, AddScaled, AddColumns, FindIds, SquaredNorms, Rescale, RescaleBackward, TakeRows,
                 TakeRowsBackward, PutRows, SplitColumns, JoinColumns, Dropout, Quantize, Linear,
                 LinearBackward, Norm, NormBackward, Activation, ActivationBackward, RotaryTable, Rotary,
                 Attention, AttentionBackward, CachedAttention, Route, RouteBackward, Combine,
                 CombineBackward, HeadLoss, Sample, GradNorm, AdamW, AllReduce, AllGather, ReduceScatter,
                 Exchange, Send, Receive, CountExpertRows, MoveExpertRows, OwnIds, Offload, Reload, Multiply,
                 FactorGradient, CausalConv, CausalConvBackward, Scan, ScanBackward, HeadLinear>;

}  // namespace shoal::op
