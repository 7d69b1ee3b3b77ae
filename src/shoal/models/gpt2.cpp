// GPT-2: learned positions, layer norms, biases everywhere, and weights stored transposed.
#include <cmath>

#include "shoal/models/families.h"
#include "shoal/ops/basic.h"

namespace shoal {
namespace {

constexpr nn::LinearOptions kConv1D{.bias = true, .transposed = true};

nn::Norm layer_norm(const ModelConfig& config, const Scope& scope) {
  return {scope, nn::Norm::Kind::layer, config.width, config.norm_epsilon};
}

// Starts smaller the more branches write to the residual stream.
nn::Linear output_projection(const ModelConfig& config, const Scope& scope, int64_t inputs) {
  const auto factor = static_cast<float>(1 / std::sqrt(2 * config.layers.size()));
  return {(scope / "c_proj").scaled(factor), inputs, config.width, kConv1D};
}

Layer gpt2_attention(const ModelConfig& config, const Scope& scope, int64_t layer) {
  const op::AttentionSpec spec{config.head_dim, config.layers[layer].attention_scale};
  const nn::Linear qkv(scope / "c_attn", config.width, 3 * config.width, kConv1D);
  const nn::Linear out = output_projection(config, scope, config.width);
  return [=](Pass& pass, const Var& x) {
    const std::vector<Var> parts = ops::split_columns(pass.tape, qkv(pass, x), 3);
    return out(pass, nn::attend(pass, layer, spec, parts[0], parts[1], parts[2]));
  };
}

Layer gpt2_feed_forward(const ModelConfig& config, const Scope& scope) {
  const op::Nonlinearity function = config.feed_forward.function;
  const nn::Linear up(scope / "c_fc", config.width, config.feed_forward.inner, kConv1D);
  const nn::Linear down = output_projection(config, scope, config.feed_forward.inner);
  return
      [=](Pass& pass, const Var& x) { return down(pass, ops::activation(pass.tape, function, up(pass, x))); };
}

}  // namespace

Network build_gpt2(const ModelConfig& config, const Scope& root) {
  const Scope model = root / "transformer";
  const nn::Embedding tokens(model / "wte", config.vocabulary, config.width);
  const nn::Embedding positions(model / "wpe", config.context, config.width);
  Network network{.token_table = &tokens.table()};
  network.embed = [=](Pass& pass) {
    const Var x = tokens(pass, pass.batch.tokens);
    return ops::add(pass.tape, x, positions(pass, pass.batch.positions));
  };
  for (int64_t layer = 0; layer < std::ssize(config.layers); ++layer) {
    const Scope scope = model / "h" / layer;
    network.blocks.push_back(pre_norm_block(
        scope, {layer_norm(config, scope / "ln_1"), gpt2_attention(config, scope / "attn", layer),
                layer_norm(config, scope / "ln_2"), gpt2_feed_forward(config, scope / "mlp")}));
  }
  network.final_norm = layer_norm(config, model / "ln_f");
  return network;
}

ModelConfig gpt2_config(const JsonFields& fields) {
  // transformers takes Llama's names for these sizes too.
  const auto size = [&](const char* key, const char* alias, int64_t fallback, int64_t most = 1 << 24) {
    return fields.size(alias, fields.size(key, fallback, most), most);
  };
  ModelConfig config;
  config.vocabulary = fields.size("vocab_size", 50257);
  config.width = size("n_embd", "hidden_size", 768);
  config.context = size("n_positions", "max_position_embeddings", 1024);
  config.heads = config.kv_heads = size("n_head", "num_attention_heads", 12);
  if (config.width % config.heads != 0) fields.refuse("n_head", "it must divide n_embd");
  config.head_dim = config.width / config.heads;
  config.norm_epsilon = static_cast<float>(fields.positive("layer_norm_epsilon", 1e-5));
  config.tied = fields.flag("tie_word_embeddings", true);
  config.feed_forward = {config.width, fields.size("n_inner", 4 * config.width),
                         read_nonlinearity(fields, "activation_function", "gelu_new")};
  const double scale = fields.flag("scale_attn_weights", true) ? 1 / std::sqrt(config.head_dim) : 1;
  const bool scales_by_depth = fields.flag("scale_attn_by_inverse_layer_idx", false);
  config.layers.resize(size("n_layer", "num_hidden_layers", 12, kMostLayers));
  double depth = 0;
  for (LayerConfig& layer : config.layers)
    layer.attention_scale = static_cast<float>(scales_by_depth ? scale / ++depth : scale);
  return config;
}

}  // namespace shoal
