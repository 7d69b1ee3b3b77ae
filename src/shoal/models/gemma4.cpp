// Gemma 4 has norms on both sides of each branch, and larger heads in its layers without a window, where keys
// may serve as values. The small models have an embedding for each layer, and their later layers borrow the
// keys and values of earlier ones. Another has experts beside its feed-forward layers.
#include <algorithm>
#include <cmath>
#include <map>

#include "shoal/base/error.h"
#include "shoal/models/families.h"
#include "shoal/models/gguf_config.h"
#include "shoal/models/llama.h"
#include "shoal/ops/adapters.h"
#include "shoal/ops/basic.h"

namespace shoal {
namespace {

std::string shared_name(std::string_view kind, int64_t layer) { return fmt::format("{} {}", kind, layer); }

class Gemma4 : public Llama {
 public:
  Gemma4(const JsonFields& fields, bool is_unified)
      : Llama(fields, {.vocabulary = 262144,
                       .context = is_unified ? 262144 : 131072,
                       .kv_heads = 4,
                       .head_dim = 256,
                       .rope_theta = std::nullopt,
                       .tied = true,
                       .activation_key = "hidden_activation",
                       .activation = "gelu_pytorch_tanh"}),
        keys_are_values_(fields.flag("attention_k_eq_v", false)),
        own_width_(is_unified ? 0 : fields.integer("hidden_size_per_layer_input", 256)),
        own_vocabulary_(fields.size("vocab_size_per_layer_input", 262144)),
        doubles_borrowers_(fields.flag("use_double_wide_mlp", false)) {
    if (own_width_ < 0 || own_width_ > sizes.width)
      fields.refuse("hidden_size_per_layer_input", "it must be from 0 to hidden_size");
    if (own_width_ > 0) sizes.most_tokens = own_vocabulary_;
    read_attention_bias(fields);
    norm_both_sides();
    gguf_architecture = "gemma4";
    gguf_activation = op::Nonlinearity::gelu_tanh;
    gguf_pairs_rotary = false;
    embedding_scale = static_cast<float>(std::sqrt(sizes.width));
    if (fields.is_set("final_logit_softcapping"))
      logit_cap = static_cast<float>(fields.positive("final_logit_softcapping"));
    read_layer_types(fields, read_window(fields, is_unified ? 1024 : 512),
                     [](int64_t layer) { return (layer + 1) % 6 != 0; });
    layers.back().attention.window = 0;
    read_heads(fields);
    read_borrowers(fields);
    if (!is_unified && fields.flag("enable_moe_block", false)) read_experts(fields);
  }

  Network build(const ModelSizes& tables, ParameterSet& parameters) const override {
    const Scope model(parameters, root, init_stddev);
    const Layer embed = embedding(model, tables.vocabulary);
    const Share share = own_width_ > 0 ? share_own_inputs(model) : Share();
    std::vector<Block> blocks = make_blocks(model);
    return {embed,
            std::move(blocks),
            final_norm(model),
            make_head(tables, parameters, init_stddev, logit_cap),
            share,
            {(model / kOwnTable).path(), (model / kOwnProjection).path(), (model / kOwnNorm).path()}};
  }

  GgufForm gguf_form() const override {
    GgufForm form = Llama::gguf_form();
    describe_windows(form, 0);
    describe_heads(form);
    const std::initializer_list<std::pair<std::string, const char*>> own = {
        {root + "." + kOwnTable, "per_layer_token_embd"},
        {root + "." + kOwnProjection, "per_layer_model_proj"},
        {root + "." + kOwnNorm, "per_layer_proj_norm"},
        {"per_layer_input_gate", "inp_gate"},
        {"per_layer_projection", "proj"},
        {"post_per_layer_input_norm", "post_norm"},
        {"layer_scalar", "layer_output_scale.weight"},
        {"router.scale", "ffn_gate_inp.scale"},
        {"router.per_expert_scale", "ffn_down_exps.scale"},
        {"post_feedforward_layernorm_1", "post_ffw_norm_1"},
        {"pre_feedforward_layernorm_2", "pre_ffw_norm_2"},
        {"post_feedforward_layernorm_2", "post_ffw_norm_2"}};
    for (const auto& [path, name] : own) form.names[path] = {{name}};
    form.unadapted = {"per_layer_model_proj"};
    form.settings["embedding_length_per_layer_input"] = own_width_;
    form.constants["rope_freqs.weight"] = rope.divisors();
    form.refuse_if(rope.kind != "default" && rope.kind != "proportional", rope.description() + " in Gemma 4");
    form.refuse_if(own_width_ > 0 && own_vocabulary_ != sizes.vocabulary,
                   "a vocab_size_per_layer_input other than vocab_size");
    form.refuse_if(output_bias, "attention_bias in Gemma");
    return form;
  }

  void spell_for_transformers_4(Json& /*config*/) const override {}

 private:
  using Share = std::function<void(Pass&, const Var&)>;
  static constexpr const char* kOwnTable = "embed_tokens_per_layer";
  static constexpr const char* kOwnProjection = "per_layer_model_projection";
  static constexpr const char* kOwnNorm = "per_layer_projection_norm";

  int64_t inner_of(const LayerSettings& layer) const {
    return feed_forward.inner * (doubles_borrowers_ && layer.attention.lender ? 2 : 1);
  }

  void describe_heads(GgufForm& form) const {
    const auto borrowers = std::ranges::count_if(
        layers, [](const LayerSettings& layer) { return layer.attention.lender.has_value(); });
    const int64_t full_size = layers.back().attention.head_dim;
    const int64_t sliding_size =
        sliding_rope.rotary ? 2 * std::ssize(sliding_rope.rotary->frequencies) : full_size;
    std::vector<int32_t> kv_heads;
    std::vector<int32_t> inner;
    for (const LayerSettings& layer : layers) {
      const nn::AttentionConfig& heads = layer.attention;
      kv_heads.push_back(static_cast<int32_t>(heads.kv_heads));
      inner.push_back(static_cast<int32_t>(inner_of(layer)));
      form.refuse_if(heads.head_dim != (heads.window > 0 ? sliding_size : full_size),
                     "more than two sizes of heads (per_layer_config)");
      form.refuse_if(
          heads.lender && heads.lender != std::ssize(layers) - borrowers - (heads.window > 0 ? 2 : 1),
          "num_kv_shared_layers that do not follow a sliding layer and a full one");
    }
    form.set_attention(layers.front().attention.heads, 0, full_size);
    form.settings["attention.head_count_kv"] = kv_heads;
    form.settings["feed_forward_length"] = inner;
    form.settings["attention.shared_kv_layers"] = borrowers;
    for (const char* key :
         {"attention.key_length_swa", "attention.value_length_swa", "rope.dimension_count_swa"})
      form.settings[key] = sliding_size;
  }

  static void read_own_heads(const JsonFields& fields, size_t index, nn::AttentionConfig& heads) {
    for (const std::string& key : fields.object("per_layer_config").keys()) {
      if (std::strtoul(key.c_str(), nullptr, 10) != index) continue;
      const JsonFields own = fields.object("per_layer_config").object(key);
      for (const std::string& name : own.keys()) {
        if (name != "head_dim" && name != "num_key_value_heads")
          own.refuse(name, "it cannot differ by layer");
      }
      heads.head_dim = own.size("head_dim", heads.head_dim, 1 << 12);
      heads.kv_heads = own.size("num_key_value_heads", heads.kv_heads);
    }
  }

  void read_heads(const JsonFields& fields) {
    if (!fields.is_set("rope_parameters")) fields.refuse("rope_parameters", "it must be given");
    std::map<std::pair<bool, int64_t>, Rope> ropes;
    for (size_t index = 0; index < layers.size(); ++index) {
      nn::AttentionConfig& heads = layers[index].attention;
      const bool is_full = heads.window == 0;
      if (is_full && !fields.has("per_layer_config")) {
        heads.head_dim = fields.size("global_head_dim", 512, 1 << 12);
        if (keys_are_values_) heads.kv_heads = fields.size("num_global_key_value_heads", heads.kv_heads);
      }
      read_own_heads(fields, index, heads);
      if (heads.heads % heads.kv_heads != 0)
        fields.refuse("num_attention_heads", "every layer's KV heads must divide it");
      const auto [entry, is_new] = ropes.try_emplace({is_full, heads.head_dim});
      const JsonFields own =
          fields.object("rope_parameters").object(is_full ? "full_attention" : "sliding_attention");
      if (is_new)
        entry->second = read_rope(own, own, own.positive("rope_theta"), heads.head_dim, sizes.context);
      if (entry->second.kind == "longrope")
        own.refuse("rope_type", "longrope must be the rope of all layers");
      (is_full ? rope : sliding_rope) = entry->second;
      heads.rotary = entry->second.rotary;
      heads.scale = 1;
    }
  }

  // Each borrows from the last layer of its kind that has its own. Published files still hold their unused
  // weights.
  void read_borrowers(const JsonFields& fields) {
    const int64_t first = std::ssize(layers) - fields.integer("num_kv_shared_layers", 0);
    for (int64_t index = first; index < std::ssize(layers); ++index) {
      int64_t lender = first - 1;
      while (lender >= 0 && layers[lender].attention.window != layers[index].attention.window) --lender;
      if (lender < 0)
        fields.refuse("num_kv_shared_layers", "each kind of layer needs an earlier one to borrow from");
      layers[index].attention = layers[lender].attention;
      layers[index].attention.lender = lender;
      last_borrowers_[lender] = index;
      for (const char* name : {"k_proj", "v_proj", "k_norm"})
        names.carried.push_back(fmt::format("model.layers.{}.self_attn.{}", index, name));
    }
  }

  void read_experts(const JsonFields& fields) {
    const int64_t experts = fields.size("num_experts", {}, kMostExperts);
    // Norms come between the two parts and their sum.
    feed_forward.is_split = false;
    mixture = {.router_name = "router.proj",
               .experts_name = "experts",
               .experts = experts,
               .top_k = fields.size("top_k_experts", {}, experts),
               .renormalize = true,
               .expert = feed_forward,
               .expert_scales_name = "router.per_expert_scale"};
    mixture.expert.inner = fields.size("moe_intermediate_size");
    names.stacks_experts = true;
    mixture_name = "";
    for (LayerSettings& layer : layers) layer.has_experts = true;
  }

  Share share_own_inputs(const Scope& model) const {
    const auto count = std::ssize(layers);
    const nn::Embedding own(model / kOwnTable, own_vocabulary_, count * own_width_,
                            Parameter::Quantizing::as_stored);
    const nn::Linear project(model / kOwnProjection, sizes.width, count * own_width_);
    // Dividing its input by sqrt(width) is the same as multiplying its epsilon by the width.
    const nn::Norm own_norm(model / kOwnNorm, norm_kind, own_width_,
                            norm_epsilon * static_cast<float>(sizes.width));
    for (int64_t layer = 0; layer < count; ++layer)
      model.set().shared.push_back({shared_name("input", layer), own_width_, -1, layer});
    return [=, scale = static_cast<float>(std::sqrt(own_width_))](Pass& pass, const Var& x) {
      const Var projected = own_norm(pass, project(pass, x));
      const Var sum = ops::add_scaled(pass.tape, projected, own(pass, pass.batch.tokens), scale, {});
      const auto parts =
          ops::split_columns(pass.tape, ops::add_scaled(pass.tape, {}, sum, std::sqrt(0.5F), {}), count);
      for (int64_t layer = 0; layer < count; ++layer) pass.shared[shared_name("input", layer)] = parts[layer];
    };
  }

  using KeysAndValues = std::function<std::pair<Var, Var>(Pass&, const Var&)>;

  KeysAndValues keys_and_values(const Scope& scope, const nn::AttentionConfig& config) const {
    const nn::LinearOptions options{{Divides::kv_heads}, qkv_bias};
    const nn::Linear k(scope / "k_proj", sizes.width, config.kv_heads * config.head_dim, options);
    Layer v;
    if (!keys_are_values_ || config.window > 0)
      v = nn::Linear(scope / "v_proj", sizes.width, config.kv_heads * config.head_dim, options);
    const nn::Norm k_norm(scope / "k_norm", norm_kind, config.head_dim, norm_epsilon);
    return [=, size = config.head_dim, epsilon = norm_epsilon](Pass& pass, const Var& x) {
      const Var keys = k(pass, x);
      return std::pair{k_norm(pass, keys), nn::unweighted_norm(pass, v ? v(pass, x) : keys, size, epsilon)};
    };
  }

  // Also gives the block what it shares, if others borrow from it.
  Branch own_attention(const Scope& block, const nn::AttentionConfig& config, int64_t index,
                       Block& result) const {
    const Scope scope = block / "self_attn";
    const nn::Norm before = norm(block / "input_layernorm");
    const int64_t queries = config.heads * config.head_dim;
    const nn::Linear q(scope / "q_proj", sizes.width, queries, {{Divides::query_heads}, qkv_bias});
    const nn::Norm q_norm(scope / "q_norm", norm_kind, config.head_dim, norm_epsilon);
    KeysAndValues get = config.lender ? KeysAndValues() : keys_and_values(scope, config);
    if (config.lender || last_borrowers_.contains(index)) {
      const std::string keys = shared_name("keys", config.lender.value_or(index));
      const std::string values = shared_name("values", config.lender.value_or(index));
      if (get) {
        for (const std::string& name : {keys, values})
          scope.set().shared.push_back(
              {name, config.kv_heads * config.head_dim, index, last_borrowers_.at(index), true});
        result.share = [=, path = scope.path()](Pass& pass, const Var& x) {
          std::tie(pass.shared[keys], pass.shared[values]) =
              get(pass, pass.hooks->branch_input(pass, path, before(pass, x)));
        };
      }
      get = [=](Pass& pass, const Var& /*x*/) {
        return std::pair{pass.shared.at(keys), pass.shared.at(values)};
      };
    }
    const nn::Linear out(scope / "o_proj", queries, sizes.width, {{Divides::query_heads, true}, output_bias});
    const nn::Attention attend(scope, config);
    const Layer layer = [=](Pass& pass, const Var& x) {
      const Var qs = q_norm(pass, q(pass, x));
      const auto [ks, vs] = get(pass, x);
      return out(pass, attend(pass, qs, ks, vs));
    };
    return {
        {scope.path()}, before, layer, norm(block / "post_attention_layernorm"), {block / "attention", 1}};
  }

  Branch feed_forward_branch(const Scope& block, const LayerSettings& layer) const override {
    nn::GatedConfig dense = feed_forward;
    dense.inner = inner_of(layer);
    Branch branch{{(block / "mlp").path()},
                  norm(block / "pre_feedforward_layernorm"),
                  nn::GatedFeedForward(block / "mlp", dense),
                  norm(block / "post_feedforward_layernorm"),
                  {block / "feed_forward", 1}};
    if (mixture.experts == 0) return branch;
    const nn::MixtureOfExperts routed_experts(block, mixture);
    const Parameter* router_scale = &(block / "router").vector("scale", sizes.width, 1);
    const std::array<Layer, 5> parts = {
        std::exchange(branch.norm, {}), branch.layer, norm(block / "post_feedforward_layernorm_1"),
        norm(block / "pre_feedforward_layernorm_2"), norm(block / "post_feedforward_layernorm_2")};
    branch.layer = [=, width = sizes.width, epsilon = norm_epsilon](Pass& pass, const Var& x) {
      const Var of_dense = parts[2](pass, parts[1](pass, parts[0](pass, x)));
      const Var normed =
          nn::unweighted_norm(pass, x, width, epsilon, static_cast<float>(1 / std::sqrt(width)));
      const Var routed = routed_experts.routed_by(pass, parts[3](pass, x),
                                                  ops::multiply(pass.tape, normed, router_scale->var));
      return ops::add(pass.tape, of_dense, parts[4](pass, routed));
    };
    return branch;
  }

  Branch own_input_branch(const Scope& block, int64_t index) const {
    const nn::Linear gate(block / "per_layer_input_gate", sizes.width, own_width_);
    const nn::Linear out(block / "per_layer_projection", own_width_, sizes.width);
    const Layer layer = [=, function = feed_forward.function, name = shared_name("input", index)](
                            Pass& pass, const Var& x) {
      return out(pass, ops::activation(pass.tape, function, gate(pass, x), pass.shared.at(name)));
    };
    return {{gate.site().path, out.site().path},
            {},
            layer,
            norm(block / "post_per_layer_input_norm"),
            {block / "per_layer", 1}};
  }

  Block make_block(const Scope& scope, const LayerSettings& layer) const override {
    const int64_t index = &layer - layers.data();
    Block block{scope.path()};
    block.branches.push_back(own_attention(scope, layer.attention, index, block));
    block.branches.push_back(feed_forward_branch(scope, layer));
    if (own_width_ > 0) block.branches.push_back(own_input_branch(scope, index));
    block.finish = [scalar = &scope.buffer("layer_scalar", 1, 1)](Pass& pass, const Var& x) {
      return ops::multiply(pass.tape, x, {scalar->var.value});
    };
    return block;
  }

  bool keys_are_values_;
  int64_t own_width_;  // of each layer's own embedding
  int64_t own_vocabulary_;
  bool doubles_borrowers_;
  std::map<int64_t, int64_t> last_borrowers_;  // by lender
};

std::unique_ptr<Family> gemma4_with_others(const JsonFields& fields, bool is_unified) {
  auto model = std::make_unique<Gemma4>(fields.object("text_config"), is_unified);
  model->nest(fields, true,
              {"vision_tower", "audio_tower", "embed_vision", "embed_audio", "vision_embedder"});
  return model;
}

}  // namespace

std::unique_ptr<Family> read_gemma4(const JsonFields& fields) { return gemma4_with_others(fields, false); }
std::unique_ptr<Family> read_gemma4_unified(const JsonFields& fields) {
  return gemma4_with_others(fields, true);
}
std::unique_ptr<Family> read_gemma4_text(const JsonFields& fields) {
  return std::make_unique<Gemma4>(fields, false);
}
std::unique_ptr<Family> read_gemma4_unified_text(const JsonFields& fields) {
  return std::make_unique<Gemma4>(fields, true);
}

void gemma4_from_gguf(GgufSource& file) {
  file.read_layer_types(6);
  file.read_proportional_rope();
  file.read_ropes_by_layer_type(1e4);
  const std::vector<int64_t> inner = file.by_layer("feed_forward_length");
  const std::vector<int64_t> kv_heads = file.by_layer("attention.head_count_kv");
  Json& config = file.config;
  config.update(
      {{"intermediate_size", inner.front()},
       {"use_double_wide_mlp", inner.back() > inner.front()},
       {"num_key_value_heads", kv_heads.front()},
       {"num_global_key_value_heads", kv_heads.back()},
       {"global_head_dim", config["head_dim"]},
       {"vocab_size_per_layer_input", config["vocab_size"]},
       {"hidden_size_per_layer_input", file.settings.integer("embedding_length_per_layer_input", 0)},
       {"enable_moe_block", file.settings.is_set("expert_count")}});
  file.copy({{"head_dim", "attention.key_length_swa"},
             {"num_kv_shared_layers", "attention.shared_kv_layers"},
             {"final_logit_softcapping", "final_logit_softcapping"},
             {"num_experts", "expert_count"},
             {"top_k_experts", "expert_used_count"},
             {"moe_intermediate_size", "expert_feed_forward_length"}});
  const auto types = config["layer_types"].get<std::vector<std::string>>();
  const auto full = std::ranges::find(types, "full_attention") - types.begin();
  config["attention_k_eq_v"] = !file.has_tensor(fmt::format("blk.{}.attn_v.weight", full)) &&
                               file.has_tensor(fmt::format("blk.{}.attn_k.weight", full));
}

}  // namespace shoal
