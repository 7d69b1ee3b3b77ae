#include "shoal/models/model.h"

#include <algorithm>

#include "shoal/models/family.h"
#include "shoal/ops/basic.h"

namespace shoal {

namespace {

Var add_branch(Pass& pass, const Branch& branch, const Var& x) {
  const Var y = pass.hooks->branch(pass, branch.path(), branch.layer, branch.norm ? branch.norm(pass, x) : x);
  return branch.add(pass, x, branch.norm_after ? branch.norm_after(pass, y) : y);
}

Var add_branch_where_read(Pass& pass, const Branch& branch, const Var& x) {
  const auto [rows, places] = pass.batch.read;
  const Tensor adapters = pass.batch.adapters;
  if (adapters) pass.batch.adapters = ops::take_rows(pass.tape, {adapters}, rows, DType::i32).value;
  const Var y = add_branch(pass, branch, ops::take_rows(pass.tape, x, rows, DType::f32));
  pass.batch.adapters = adapters;
  return ops::take_rows(pass.tape, y, places, DType::f32);
}

Var run_branch(Pass& pass, const Branch& branch, const Var& stream, bool is_last) {
  const auto add = is_last && branch.is_by_row && pass.batch.read.rows ? add_branch_where_read : add_branch;
  return pass.run_module(branch.path(), stream,
                         [&pass, &branch, add](const Var& x) { return add(pass, branch, x); });
}

}  // namespace

bool lies_under(const std::string& name, const std::string& path) {
  return name.starts_with(path) && (name.size() == path.size() || name[path.size()] == '.');
}

const Branch* Block::branch_with(const std::string& name) const {
  for (const Branch& branch : branches) {
    if (std::ranges::any_of(branch.modules,
                            [&](const std::string& module) { return lies_under(name, module); }))
      return &branch;
  }
  return nullptr;
}

nn::Head make_head(const ModelSizes& tables, ParameterSet& parameters, float init_stddev, float logit_cap) {
  const Scope scope(parameters, kHeadPath, init_stddev);
  return {scope,
          tables.tied ? *parameters.tables.front().weight
                      : scope.matrix(tables.vocabulary, tables.width, Parameter::Role::table),
          logit_cap};
}

Model::Model(ModelConfig config)
    : config_(std::move(config)), network_(config_.family->build(config_, parameters_)) {}

Var Model::share(Pass& pass, Var stream) const {
  if (network_.share) network_.share(pass, stream);
  return stream;
}

bool Model::is_of_share(const std::string& name) const {
  return std::ranges::any_of(network_.share_modules,
                             [&](const std::string& path) { return lies_under(name, path); });
}

Var Model::run_blocks(Pass& pass, Var stream, int64_t first, int64_t end) const {
  for (int64_t index = first; index < end; ++index) {
    const Block& block = network_.blocks[index];
    if (block.share) block.share(pass, stream);
    stream = pass.run_module(block.path, stream,
                             [&pass, &block, last = &network_.blocks.back().branches.back()](Var x) {
                               for (const Branch& branch : block.branches)
                                 x = run_branch(pass, branch, x, &branch == last);
                               return block.finish ? block.finish(pass, x) : x;
                             });
    pass.offer(block.path, stream);
  }
  return stream;
}

Tensor Model::logits(Pass& pass, const Var& stream, const Tensor& rows) const {
  const Var chosen = rows ? ops::take_rows(pass.tape, stream, rows, DType::f32) : stream;
  Tensor adapters = network_.head.has_adapters() ? pass.batch.adapters : Tensor{};
  if (adapters && rows) adapters = ops::take_rows(pass.tape, {adapters}, rows, DType::i32).value;
  return network_.head.logits(pass, network_.final_norm(pass, chosen), adapters);
}

}  // namespace shoal
