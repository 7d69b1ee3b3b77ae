#include "shoal/models/latent_attention.h"

#include "shoal/nn/layers.h"
#include "shoal/ops/basic.h"

namespace shoal::nn {
namespace {

// transformers gives the two inner norms no other.
constexpr float kLatentEpsilon = 1e-6F;

Layer latent_queries(const Scope& scope, int64_t width, const LatentConfig& config) {
  const int64_t queries = config.heads * (config.plain_dim + config.rotary_dim);
  if (config.query_rank == 0) return Linear(scope / "q_proj", width, queries, {{Divides::query_heads}});
  const Linear down(scope / "q_a_proj", width, config.query_rank, {.bias = config.bias});
  const Norm norm(scope / "q_a_layernorm", Norm::Kind::rms, config.query_rank, kLatentEpsilon);
  const Linear up(scope / "q_b_proj", config.query_rank, queries, {{Divides::query_heads}});
  return [=](Pass& pass, const Var& x) { return up(pass, norm(pass, down(pass, x))); };
}

class LatentAttention {
 public:
  LatentAttention(const Scope& scope, int64_t width, const LatentConfig& config)
      : config_(config),
        layer_(std::ssize(scope.set().attentions)),
        queries_(latent_queries(scope, width, config)),
        compress_(scope / "kv_a_proj_with_mqa", width, config.rank + config.rotary_dim,
                  {.bias = config.bias}),
        norm_(scope / "kv_a_layernorm", Norm::Kind::rms, config.rank, kLatentEpsilon),
        expand_(scope / "kv_b_proj", config.rank, config.heads * (config.plain_dim + config.value_dim),
                {.split = {Divides::query_heads}, .is_read_by_head = true}),
        out_(scope / "o_proj", config.heads * config.value_dim, width,
             {{Divides::query_heads, true}, config.bias}) {
    scope.set().attentions.push_back({.path = scope.path(),
                                      .heads = config.heads,
                                      .kv_heads = 1,
                                      .head_dim = config.rank + config.rotary_dim,
                                      .is_latent = true});
    scope.declare_constant("heads", {static_cast<float>(config.plain_dim)});
    scope.declare_constant("attention scale", {config.scale});
    declare_rotary(scope, config.rotary.get());
  }

  Var operator()(Pass& pass, const Var& x) const {
    const Var all = queries_(pass, x);
    const int64_t heads = all.value.columns() / (config_.plain_dim + config_.rotary_dim);
    std::vector<Var> q = ops::split_columns(pass.tape, all, {config_.plain_dim, config_.rotary_dim}, heads);
    std::vector<Var> k =
        ops::split_columns(pass.tape, compress_(pass, x), {config_.rank, config_.rotary_dim});
    q[1] = rotated(pass, *config_.rotary, q[1], config_.rotary_dim);
    k = {norm_(pass, k[0]), rotated(pass, *config_.rotary, k[1], config_.rotary_dim)};
    return out_(pass,
                pass.cache != nullptr ? over_latents(pass, heads, q, k) : over_heads(pass, heads, q, k));
  }

 private:
  // Each head's keys and values are made, which takes the fewest products. Zeros give them one size.
  Var over_heads(Pass& pass, int64_t heads, const std::vector<Var>& q, const std::vector<Var>& k) const {
    Tape& tape = pass.tape;
    const int64_t size = std::max(config_.plain_dim + config_.rotary_dim, config_.value_dim);
    const auto joined = [&](std::vector<Var> parts) {
      int64_t missing = heads * size;
      for (const Var& part : parts) missing -= part.value.columns();
      if (missing > 0)
        parts.push_back({tape.backend().zeros(pass.precision, {parts[0].value.rows(), missing})});
      return parts.size() == 1 ? parts[0] : ops::join_columns(tape, parts, heads);
    };
    const auto kv =
        ops::split_columns(tape, expand_(pass, k[0]), {config_.plain_dim, config_.value_dim}, heads);
    const Var turned = ops::join_columns(tape, std::vector(heads, k[1]));
    Var y = pass.hooks->attend(pass, layer_, {size, config_.scale},
                               {joined(q), joined({kv[0], turned}), joined({kv[1]})});
    if (size == config_.value_dim) return y;
    return ops::split_columns(tape, y, {config_.value_dim, size - config_.value_dim}, heads)[0];
  }

  // The queries are taken to the latent instead, and the weighted sum of latents to each head's values.
  Var over_latents(Pass& pass, int64_t heads, const std::vector<Var>& q, const std::vector<Var>& k) const {
    Tape& tape = pass.tape;
    const Var absorbed = expand_.to_inputs_by_head(pass, q[0], heads, {0, config_.plain_dim});
    const Var keys = ops::join_columns(tape, k);
    const Var sums = pass.hooks->attend(pass, layer_, {keys.value.columns(), config_.scale},
                                        {ops::join_columns(tape, {absorbed, q[1]}, heads), keys, keys});
    const Var latents = ops::split_columns(tape, sums, {config_.rank, config_.rotary_dim}, heads)[0];
    return expand_.by_head(pass, latents, heads, {config_.plain_dim, config_.value_dim});
  }

  LatentConfig config_;
  int64_t layer_;
  Layer queries_;
  Linear compress_;
  Norm norm_;
  Linear expand_, out_;
};

}  // namespace

Layer latent_attention(const Scope& scope, int64_t width, const LatentConfig& config) {
  return LatentAttention(scope, width, config);
}

}  // namespace shoal::nn
