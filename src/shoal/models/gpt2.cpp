// GPT-2: learned positions, layer norms, biases everywhere, and weights stored transposed.
#include <cmath>

#include "shoal/models/families.h"
#include "shoal/models/gguf_config.h"
#include "shoal/nn/attention.h"
#include "shoal/ops/basic.h"

namespace shoal {
namespace {

class Gpt2 : public Family {
 public:
  explicit Gpt2(const JsonFields& fields)
      : norm_epsilon_(static_cast<float>(fields.positive("layer_norm_epsilon", 1e-5))),
        init_stddev_(read_init_stddev(fields)),
        function_(read_nonlinearity(fields, "activation_function", "gelu_new")),
        is_scaled_(fields.flag("scale_attn_weights", true)),
        is_scaled_by_depth_(fields.flag("scale_attn_by_inverse_layer_idx", false)) {
    // transformers takes Llama's names for these sizes too.
    const auto size = [&](const char* key, const char* alias, int64_t fallback, int64_t most = 1 << 24) {
      return fields.size(alias, fields.size(key, fallback, most), most);
    };
    sizes = {.vocabulary = fields.size("vocab_size", 50257),
             .width = size("n_embd", "hidden_size", 768),
             .context = size("n_positions", "max_position_embeddings", 1024),
             .tied = fields.flag("tie_word_embeddings", true),
             .ends_at_context = true};
    names.buffers = {".attn.bias", ".attn.masked_bias"};
    layers_ = size("n_layer", "num_hidden_layers", 12, kMostLayers);
    heads_ = size("n_head", "num_attention_heads", 12);
    inner_ = fields.size("n_inner", 4 * sizes.width);
    if (sizes.width % heads_ != 0) fields.refuse("n_head", "it must divide n_embd");
  }

  Network build(const ModelSizes& tables, ParameterSet& parameters) const override {
    const Scope model(parameters, "transformer", init_stddev_);
    model.declare_constant("activation", {static_cast<float>(function_)});
    const nn::Embedding tokens(model / "wte", tables.vocabulary, sizes.width);
    const nn::Embedding positions(model / "wpe", sizes.context, sizes.width);
    const auto embed = [=](Pass& pass, const Var& ids) {
      const Var x = tokens(pass, ids.value);
      return ops::add(pass.tape, x, positions(pass, pass.batch.positions));
    };
    std::vector<Block> blocks;
    for (int64_t layer = 0; layer < layers_; ++layer) {
      const Scope block = model / "h" / layer;
      blocks.push_back({block.path(),
                        {{{(block / "attn").path()},
                          norm(block / "ln_1"),
                          attention(block / "attn", layer),
                          {},
                          {block / "attention", 1}},
                         {{(block / "mlp").path()},
                          norm(block / "ln_2"),
                          feed_forward(block / "mlp"),
                          {},
                          {block / "feed_forward", 1},
                          /*is_by_row=*/true}}});
    }
    return {embed, std::move(blocks), norm(model / "ln_f"), make_head(tables, parameters, init_stddev_)};
  }

  GgufForm gguf_form() const override {
    GgufForm form{
        .architecture = "gpt2",
        .settings = {{"feed_forward_length", inner_}, {"attention.layer_norm_epsilon", norm_epsilon_}},
        .names = {{"transformer.wte", {{"token_embd"}}},
                  {"transformer.wpe", {{"position_embd"}}},
                  {"transformer.ln_f", {{"output_norm"}}},
                  {kHeadPath, {{"output"}}},
                  {"ln_1", {{"attn_norm"}}},
                  {"attn.c_attn", {{"attn_qkv"}}},
                  {"attn.c_proj", {{"attn_output"}}},
                  {"ln_2", {{"ffn_norm"}}},
                  {"mlp.c_fc", {{"ffn_up"}}},
                  {"mlp.c_proj", {{"ffn_down"}}}},
        .context = sizes.context};
    form.set_attention(heads_, heads_, sizes.width / heads_);
    form.refuse_if(function_ != op::Nonlinearity::gelu_tanh, "an activation_function other than gelu_new");
    form.refuse_if(!is_scaled_ || is_scaled_by_depth_,
                   "scale_attn_by_inverse_layer_idx, or scale_attn_weights turned off");
    return form;
  }

 private:
  nn::Norm norm(const Scope& scope) const {
    return {scope, nn::Norm::Kind::layer, sizes.width, norm_epsilon_};
  }

  nn::Linear widening(const Scope& scope, int64_t outputs, Split split) const {
    return {scope, sizes.width, outputs, {.split = split, .bias = true, .transposed = true}};
  }

  // Starts smaller the more branches write to the residual stream.
  nn::Linear narrowing(const Scope& scope, int64_t inputs, Divides divides) const {
    return {(scope / "c_proj").scaled(static_cast<float>(1 / std::sqrt(2 * layers_))),
            inputs,
            sizes.width,
            {.split = {divides, true}, .bias = true, .transposed = true}};
  }

  Layer attention(const Scope& scope, int64_t layer) const {
    const int64_t head_dim = sizes.width / heads_;
    const double scale =
        (is_scaled_ ? 1 / std::sqrt(head_dim) : 1) / static_cast<double>(is_scaled_by_depth_ ? layer + 1 : 1);
    const nn::Linear qkv = widening(scope / "c_attn", 3 * sizes.width, {Divides::all_heads, false, 3});
    const nn::Linear out = narrowing(scope, sizes.width, Divides::query_heads);
    const nn::Attention attend(scope, {heads_, heads_, head_dim, static_cast<float>(scale)});
    return [=](Pass& pass, const Var& x) {
      const std::vector<Var> parts = ops::split_columns(pass.tape, qkv(pass, x), 3);
      return out(pass, attend(pass, parts[0], parts[1], parts[2]));
    };
  }

  Layer feed_forward(const Scope& scope) const {
    const nn::Linear up = widening(scope / "c_fc", inner_, {Divides::inner_width});
    const nn::Linear down = narrowing(scope, inner_, Divides::inner_width);
    return [up, down, function = function_](Pass& pass, const Var& x) {
      return down(pass, ops::activation(pass.tape, function, up(pass, x)));
    };
  }

  float norm_epsilon_, init_stddev_;
  op::Nonlinearity function_;
  bool is_scaled_, is_scaled_by_depth_;
  int64_t layers_ = 0, heads_ = 0, inner_ = 0;
};

}  // namespace

std::unique_ptr<Family> read_gpt2(const JsonFields& fields) { return std::make_unique<Gpt2>(fields); }

void gpt2_from_gguf(GgufSource& file) {
  file.config = {{"model_type", "gpt2"},
                 {"vocab_size", file.config["vocab_size"]},
                 {"tie_word_embeddings", file.config["tie_word_embeddings"]}};
  file.copy({{"n_embd", "embedding_length"},
             {"n_layer", "block_count"},
             {"n_head", "attention.head_count"},
             {"n_inner", "feed_forward_length"},
             {"n_positions", "context_length"},
             {"layer_norm_epsilon", "attention.layer_norm_epsilon"}});
}

}  // namespace shoal
