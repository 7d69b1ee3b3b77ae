#include "shoal/models/model.h"

#include "shoal/models/families.h"
#include "shoal/ops/basic.h"

namespace shoal {

namespace {

// The path of the child of `block` that holds a layer.
std::string child_path(const std::string& block, const LinearSite& layer) {
  return layer.path.substr(0, layer.path.find('.', block.size() + 1));
}

Var run_branch(Pass& pass, const Branch& branch, const Var& stream) {
  return pass.run_module(branch.path, stream, [&pass, &branch](const Var& x) {
    return branch.add(pass, x, pass.hooks->branch(pass, branch.path, branch.layer, branch.norm(pass, x)));
  });
}

nn::Head make_head(const ModelConfig& config, const Scope& scope) {
  return {scope, config.tied ? *scope.set().tables.front().weight
                             : scope.matrix(config.vocabulary, config.width, Parameter::Role::table)};
}

}  // namespace

Block pre_norm_block(const Scope& scope, BlockParts parts) {
  // The parts have just declared their linear layers, attention's first.
  const std::deque<LinearSite>& linears = scope.set().linears;
  auto first = linears.end();
  while (first != linears.begin() && std::prev(first)->path.starts_with(scope.path() + ".")) --first;
  return {scope.path(),
          {child_path(scope.path(), *first), std::move(parts.attention_norm), std::move(parts.attention),
           nn::Residual(scope / "attention")},
          {child_path(scope.path(), linears.back()), std::move(parts.feed_forward_norm),
           std::move(parts.feed_forward), nn::Residual(scope / "feed_forward")}};
}

Model::Model(ModelConfig config)
    : config_(std::move(config)),
      network_(family_of(config_).build(config_, {parameters_, "", config_.init_stddev})),
      head_(make_head(config_, {parameters_, "lm_head", config_.init_stddev})) {}

Var Model::run_blocks(Pass& pass, Var stream, int64_t first, int64_t end) const {
  for (int64_t index = first; index < end; ++index) {
    const Block& block = network_.blocks[index];
    stream = pass.run_module(block.path, stream, [&pass, &block](const Var& x) {
      return run_branch(pass, block.feed_forward, run_branch(pass, block.attention, x));
    });
    pass.offer(block.path, stream);
  }
  return stream;
}

ops::TokenScores Model::loss(Pass& pass, const Var& stream, const Tensor& target_weight) const {
  return head_.loss(pass, network_.final_norm(pass, stream), target_weight);
}

Tensor Model::logits(Pass& pass, const Var& stream, const Tensor& rows) const {
  const Var chosen = rows ? ops::take_rows(pass.tape, stream, rows, DType::f32) : stream;
  Tensor adapters = head_.has_adapters() ? pass.batch.adapters : Tensor{};
  if (adapters && rows) adapters = ops::take_rows(pass.tape, {adapters}, rows, DType::i32).value;
  return head_.logits(pass, network_.final_norm(pass, chosen), adapters);
}

}  // namespace shoal
