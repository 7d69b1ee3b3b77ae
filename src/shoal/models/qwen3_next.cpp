// Qwen3-Next and Qwen3.5 have a gated delta net in place of attention in most layers. Their norms multiply by
// 1 + w, attention has a gate and turns only part of each head, and experts have a gated shared one beside
// them. Qwen3-Next groups the delta net's projections by key head; Qwen3.5 has one for each use.
#include <algorithm>
#include <cmath>

#include "shoal/models/families.h"
#include "shoal/models/llama.h"
#include "shoal/ops/basic.h"

namespace shoal {
namespace {

struct DeltaInputs {
  Var qkv, gate, strengths, steps;
};

using DeltaProjection = std::function<DeltaInputs(Pass&, const Var&)>;

// The gates' few columns decide how long the state lasts, so they stay f32, like a router's.
DeltaProjection separate_projections(const Scope& scope, int64_t width, const nn::RecurrentConfig& net) {
  const nn::Linear qkv(scope / "in_proj_qkv", width, net.channels);
  const nn::Linear z(scope / "in_proj_z", width, net.values());
  const nn::Linear b(scope / "in_proj_b", width, net.heads, {.is_router = true});
  const nn::Linear a(scope / "in_proj_a", width, net.heads, {.is_router = true});
  return
      [=](Pass& pass, const Var& x) { return DeltaInputs{qkv(pass, x), z(pass, x), b(pass, x), a(pass, x)}; };
}

DeltaProjection grouped_projections(const Scope& scope, int64_t width, const nn::RecurrentConfig& net) {
  const nn::Linear qkvz(scope / "in_proj_qkvz", width, net.channels + net.values());
  const nn::Linear ba(scope / "in_proj_ba", width, 2 * net.heads, {.is_router = true});
  return [=](Pass& pass, const Var& x) {
    const int64_t sharing = net.heads / net.key_heads;
    const int64_t values = sharing * net.value_dim;
    const auto parts = ops::split_columns(pass.tape, qkvz(pass, x),
                                          {net.key_dim, net.key_dim, values, values}, net.key_heads);
    const auto gates = ops::split_columns(pass.tape, ba(pass, x), {sharing, sharing}, net.key_heads);
    return DeltaInputs{ops::join_columns(pass.tape, {parts[0], parts[1], parts[2]}), parts[3], gates[0],
                       gates[1]};
  };
}

class Qwen3Next : public Llama {
 public:
  Qwen3Next(const JsonFields& fields, LlamaDefaults defaults, bool is_grouped)
      : Llama(fields, with_shared_defaults(std::move(defaults))),
        net_{.taps = fields.size("linear_conv_kernel_dim", 4, 64),
             .heads = fields.size("linear_num_value_heads", 32),
             .key_heads = fields.size("linear_num_key_heads", 16),
             .key_dim = fields.size("linear_key_head_dim", 128),
             .value_dim = fields.size("linear_value_head_dim", 128)},
        is_grouped_(is_grouped) {
    net_.channels = 2 * net_.keys() + net_.values();
    check_recurrence(fields, "linear_num_value_heads", net_, feed_forward.function);
    read_attention_bias(fields);
    norm_kind = nn::Norm::Kind::rms_around_one;
    qk_norm = gates_attention = true;
    has_gguf_form = false;
    expert_count_key = "num_experts";
    names.carried = {"mtp."};
    modules.recurrent = "linear_attn";
    recurrent_types = {"linear_attention"};
    const int64_t period = fields.size("full_attention_interval", 4);
    for (int64_t index = 0; index < std::ssize(layers); ++index)
      layers[index].is_recurrent = (index + 1) % period != 0;
    if (fields.is_set("layer_types")) read_layer_types(fields, 0, {});
  }

  void read_experts(const JsonFields& fields, int64_t experts, int64_t top_k) {
    read_mixture(fields, experts, top_k);
    shared_ = feed_forward;
    shared_.inner = fields.size("shared_expert_intermediate_size", 512);
    mixture.expert.inner = fields.size("moe_intermediate_size", 512);
  }

 private:
  static LlamaDefaults with_shared_defaults(LlamaDefaults defaults) {
    defaults.context = 32768;
    defaults.head_dim = 256;
    defaults.rotary_share = 0.25;
    return defaults;
  }

  // The gated delta net.
  Layer recurrent_layer(const Scope& scope) const override {
    const DeltaProjection project =
        (is_grouped_ ? grouped_projections : separate_projections)(scope, sizes.width, net_);
    const nn::Recurrence recurrence(scope, "conv1d", net_);
    const nn::Norm head_norm(scope / "norm", nn::Norm::Kind::rms, net_.value_dim, norm_epsilon);
    const nn::Linear out(scope / "out_proj", net_.values(), sizes.width);
    return [=, net = net_](Pass& pass, const Var& x) {
      using enum op::Nonlinearity;
      Tape& tape = pass.tape;
      const DeltaInputs in = project(pass, x);
      const Var mixed = ops::activation(tape, silu, recurrence.convolve(pass, in.qkv));
      const auto qkv = ops::split_columns(tape, mixed, {net.keys(), net.keys(), net.values()});
      // Keys get length 1, and queries 1 / sqrt(size).
      const auto size = static_cast<float>(net.key_dim);
      const Var q = nn::unweighted_norm(pass, qkv[0], net.key_dim, 1e-6F / size, 1 / size);
      const Var k = nn::unweighted_norm(pass, qkv[1], net.key_dim, 1e-6F / size, 1 / std::sqrt(size));
      const Var y = recurrence.scan(
          pass,
          {q, k, qkv[2], recurrence.time_steps(pass, in.steps), ops::activation(tape, sigmoid, in.strengths)},
          true);
      return out(pass, ops::activation(tape, silu, in.gate, head_norm(pass, y)));
    };
  }

  Branch feed_forward_branch(const Scope& block, const LayerSettings& layer) const override {
    Branch branch = Llama::feed_forward_branch(block, layer);
    if (!layer.has_experts) return branch;
    const nn::GatedFeedForward shared(block / "mlp" / "shared_expert", shared_);
    const nn::Linear gate(block / "mlp" / "shared_expert_gate", sizes.width, 1, {.is_router = true});
    branch.layer = [=, experts = branch.layer](Pass& pass, const Var& x) {
      const Var routed = experts(pass, x);
      const Var share = ops::activation(pass.tape, op::Nonlinearity::sigmoid, gate(pass, x));
      return ops::add(pass.tape, routed, ops::multiply(pass.tape, shared(pass, x), share));
    };
    return branch;
  }

  nn::RecurrentConfig net_;
  nn::GatedConfig shared_;
  bool is_grouped_;
};

std::unique_ptr<Llama> qwen3_5_text(const JsonFields& fields, bool has_experts) {
  auto model = std::make_unique<Qwen3Next>(
      fields, LlamaDefaults{.vocabulary = 248320, .kv_heads = has_experts ? 2 : 4, .inner = 12288}, false);
  if (has_experts) model->read_experts(fields, 256, 8);
  model->names.stacks_experts = true;
  return model;
}

std::unique_ptr<Family> qwen3_5_alone(const JsonFields& fields, bool has_experts) {
  auto model = qwen3_5_text(fields, has_experts);
  model->names.aliases = {{"model.", "model.language_model."}};
  return model;
}

std::unique_ptr<Family> qwen3_5_with_vision(const JsonFields& fields, bool has_experts) {
  auto model = qwen3_5_text(fields.object("text_config"), has_experts);
  model->nest(fields, false, {"visual."});
  return model;
}

}  // namespace

std::unique_ptr<Family> read_qwen3_5(const JsonFields& fields) { return qwen3_5_with_vision(fields, false); }
std::unique_ptr<Family> read_qwen3_5_text(const JsonFields& fields) { return qwen3_5_alone(fields, false); }
std::unique_ptr<Family> read_qwen3_5_moe(const JsonFields& fields) {
  return qwen3_5_with_vision(fields, true);
}
std::unique_ptr<Family> read_qwen3_5_moe_text(const JsonFields& fields) {
  return qwen3_5_alone(fields, true);
}

std::unique_ptr<Family> read_qwen3_next(const JsonFields& fields) {
  auto model = std::make_unique<Qwen3Next>(
      fields, LlamaDefaults{.vocabulary = 151936, .kv_heads = 2, .inner = 5632}, true);
  model->read_experts(fields, 512, 10);
  model->mixture.renormalize = fields.flag("norm_topk_prob", true);
  model->read_sparse_layers(fields);
  return model;
}

}  // namespace shoal
