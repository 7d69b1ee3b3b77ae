#include "shoal/models/model.h"

#include "shoal/models/families.h"
#include "shoal/ops/basic.h"

namespace shoal {

Block pre_norm_block(const Scope& scope, BlockParts parts) {
  const nn::Residual add_attention(scope / "attention");
  const nn::Residual add_feed_forward(scope / "feed_forward");
  return {scope.path(), [=, parts = std::move(parts)](Pass& pass, const Var& input) {
            const Var x =
                add_attention(pass, input, parts.attention(pass, parts.attention_norm(pass, input)));
            return add_feed_forward(pass, x, parts.feed_forward(pass, parts.feed_forward_norm(pass, x)));
          }};
}

Model::Model(ModelConfig config) : config_(std::move(config)) {
  const Scope root(parameters_, "", config_.init_stddev);
  network_ = family_of(config_).build(config_, root);
  head_ = config_.tied
              ? network_.token_table
              : &(root / "lm_head").matrix(config_.vocabulary, config_.width, Parameter::Role::table);
}

Var Model::run_blocks(Pass& pass, Var stream, int64_t first, int64_t end) const {
  for (int64_t index = first; index < end; ++index) {
    const Block& block = network_.blocks[index];
    stream = block.run(pass, stream);
    pass.offer(block.path, stream);
  }
  return stream;
}

ops::TokenScores Model::loss(Pass& pass, const Var& stream, const Tensor& target_weight) const {
  return ops::head_loss(pass.tape, network_.final_norm(pass, stream), head_->var, pass.batch.targets,
                        target_weight);
}

Tensor Model::logits(Pass& pass, const Var& stream, const Tensor& rows) const {
  const Var chosen = rows ? ops::take_rows(pass.tape, stream, rows, DType::f32) : stream;
  return ops::linear(pass.tape, network_.final_norm(pass, chosen), {{.weights = {head_->var.value}}}, {},
                     DType::f32)
      .value;
}

}  // namespace shoal
