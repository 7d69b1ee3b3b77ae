// Qwen3-Next and Qwen3.5 have a gated delta net in place of attention in most layers. Their norms multiply by
// 1 + w, attention has a gate and turns only part of each head, and experts have a gated shared one beside
// them. Qwen3-Next groups the delta net's projections by key head; Qwen3.5 has one for each use.
#include <algorithm>
#include <cmath>

#include "shoal/models/families.h"
#include "shoal/models/gguf_config.h"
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

// llama.cpp takes the first value head of every key head, then the second, and so on.
void name_separate_projections(const nn::RecurrentConfig& net, GgufForm& form) {
  const auto in_turns = [&](int64_t before, int64_t size) {
    if (net.heads == net.key_heads) return std::vector<int64_t>();
    std::vector<int64_t> rows = index_run(0, before);
    for (int64_t turn = 0; turn < net.heads; ++turn) {
      const int64_t head = turn % net.key_heads * (net.heads / net.key_heads) + turn / net.key_heads;
      std::ranges::copy(index_run(before + head * size, size), std::back_inserter(rows));
    }
    return rows;
  };
  form.names["linear_attn.in_proj_qkv"] = {{"attn_qkv", in_turns(2 * net.keys(), net.value_dim)}};
  form.names["linear_attn.in_proj_z"] = {{"attn_gate", in_turns(0, net.value_dim)}};
  form.names["linear_attn.in_proj_b"] = {{"ssm_beta", in_turns(0, 1)}};
  form.names["linear_attn.in_proj_a"] = {{"ssm_alpha", in_turns(0, 1)}};
  form.names["linear_attn.conv1d.weight"][0].rows = in_turns(2 * net.keys(), net.value_dim);
  form.names["linear_attn.dt_bias"][0].rows = form.names["linear_attn.A_log"][0].rows = in_turns(0, 1);
  form.names["linear_attn.out_proj"][0].columns = in_turns(0, net.value_dim);
}

void name_grouped_projections(const nn::RecurrentConfig& net, GgufForm& form) {
  const int64_t values = net.values() / net.key_heads;
  std::vector<GgufPlace>& places = form.names["linear_attn.in_proj_qkvz"] = {{"attn_qkv"}, {"attn_gate"}};
  int64_t first = 0;
  for (const auto& [size, place] : {std::pair(net.key_dim, 0), {net.key_dim, 0}, {values, 0}, {values, 1}}) {
    for (int64_t head = 0; head < net.key_heads; ++head)
      std::ranges::copy(index_run(head * 2 * (net.key_dim + values) + first, size),
                        std::back_inserter(places[place].rows));
    first += size;
  }
  form.older_names["linear_attn.in_proj_qkvz"] = {{"ssm_in"}};
  form.names["linear_attn.in_proj_ba"] = {{"ssm_ba"}};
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
        is_grouped_(is_grouped),
        sections_(read_rope_sections(fields, rope)) {
    net_.channels = 2 * net_.keys() + net_.values();
    check_recurrence(fields, "linear_num_value_heads", net_, feed_forward.function);
    read_attention_bias(fields);
    norm_kind = nn::Norm::Kind::rms_around_one;
    qk_norm = gates_attention = true;
    gguf_pairs_rotary = false;
    modules.shared_experts = "mlp.shared_expert";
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
    shared_experts = feed_forward;
    shared_experts->inner = fields.size("shared_expert_intermediate_size", 512);
    mixture.expert.inner = fields.size("moe_intermediate_size", 512);
  }

  GgufForm gguf_form() const override {
    GgufForm form = Llama::gguf_form();
    form.architecture = is_grouped_ ? "qwen3next" : mixture.experts > 0 ? "qwen35moe" : "qwen35";
    form.names[modules.feed_forward_norm] = {{"post_attention_norm"}};
    form.names["mlp.shared_expert_gate"] = {{.name = "ffn_gate_inp_shexp", .shape = {-1}}};
    form.set_recurrence(modules.recurrent, net_);
    if (is_grouped_) {
      name_grouped_projections(net_, form);
    } else {
      name_separate_projections(net_, form);
      form.settings["rope.dimension_sections"] = sections_;
    }
    const int64_t period =
        std::ranges::find(layers, false, &LayerSettings::is_recurrent) - layers.begin() + 1;
    form.settings["full_attention_interval"] = period;
    for (int64_t index = 0; index < std::ssize(layers); ++index)
      form.refuse_if(layers[index].is_recurrent != ((index + 1) % period != 0),
                     "attention at uneven intervals (layer_types)");
    form.refuse_if(net_.key_dim != net_.value_dim, "a linear_value_head_dim other than linear_key_head_dim");
    form.refuse_if(output_bias, "attention_bias in Qwen3");
    refuse_tuned_rope(form);
    return form;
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

  Layer experts(const Scope& block) const override {
    const nn::MixtureOfExperts routed(block / "mlp", mixture);
    const nn::GatedFeedForward shared(block / modules.shared_experts, shared_experts.value_or(feed_forward));
    const nn::Linear gate(block / "mlp" / "shared_expert_gate", sizes.width, 1, {.is_router = true});
    return [=](Pass& pass, const Var& x) {
      const Var first = routed(pass, x);
      const Var share = ops::activation(pass.tape, op::Nonlinearity::sigmoid, gate(pass, x));
      return ops::add(pass.tape, first, ops::multiply(pass.tape, shared(pass, x), share));
    };
  }

  nn::RecurrentConfig net_;
  bool is_grouped_;
  std::vector<int32_t> sections_;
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

void qwen3_next_from_gguf(GgufSource& file) {
  file.copy({{"linear_conv_kernel_dim", "ssm.conv_kernel"},
             {"linear_key_head_dim", "ssm.state_size"},
             {"linear_num_key_heads", "ssm.group_count"},
             {"linear_num_value_heads", "ssm.time_step_rank"},
             {"num_experts", "expert_count"},
             {"num_experts_per_tok", "expert_used_count"},
             {"moe_intermediate_size", "expert_feed_forward_length"},
             {"shared_expert_intermediate_size", "expert_shared_feed_forward_length"}});
  file.config["linear_value_head_dim"] =
      file.settings.size("ssm.inner_size") / file.settings.size("ssm.time_step_rank");
  file.config["rope_parameters"].emplace("partial_rotary_factor", 1.0);
  file.read_rope_sections();
  const int64_t period = file.settings.size("full_attention_interval", 4);
  const std::vector<int64_t> listed = file.by_layer("attention.recurrent_layers");
  for (int64_t layer = 0; layer < file.layers; ++layer) {
    const bool is_recurrent =
        file.settings.has("attention.recurrent_layers") ? listed[layer] != 0 : (layer + 1) % period != 0;
    file.config["layer_types"].push_back(is_recurrent ? "linear_attention" : "full_attention");
  }
}

}  // namespace shoal
