// A language model: an embedding, a list of blocks and a head. One definition trains, prefills and decodes.
#pragma once

#include <functional>

#include "shoal/models/config.h"
#include "shoal/nn/layers.h"

namespace shoal {

constexpr const char* kHeadPath = "lm_head";

// x += norm_after(layer(norm(x))). Either norm may be absent.
struct Branch {
  // The paths of what `layer` is made of, which tensor parallelism splits together. The first is the
  // branch's.
  std::vector<std::string> modules;
  Layer norm, layer, norm_after;
  nn::Residual add;
  // Each row's result depends on that row alone, and on nothing of the batch but its adapter. Routers, whose
  // losses are over all tokens, do not count.
  bool is_by_row = false;

  const std::string& path() const { return modules.front(); }
};

// It declares one AttentionSite, and at most one mixture.
struct Block {
  std::string path;
  std::vector<Branch> branches;
  Layer finish;  // optional, after the branches
  // Optional: fills in Pass::shared from the block's input. It is never recomputed, so gradients reach it.
  std::function<void(Pass&, const Var&)> share;

  // The one whose layer has that parameter or module; null if none has.
  const Branch* branch_with(const std::string& name) const;
};

// What a family builds. The tokens' embedding must be the first table that it declares, and the head the
// last.
struct Network {
  Layer embed;  // from token ids
  std::vector<Block> blocks;
  Layer final_norm;
  nn::Head head;
  // Optional: fills in Pass::shared from the embedding's result, with the modules at those paths.
  std::function<void(Pass&, const Var&)> share;
  std::vector<std::string> share_modules;
};

// With the embedding's table if it is tied.
nn::Head make_head(const ModelSizes& tables, ParameterSet& parameters, float init_stddev,
                   float logit_cap = 0);

// Whether the name goes on from the path.
bool lies_under(const std::string& name, const std::string& path);

// Building one only declares its parameters; models/weights.h gives them values.
class Model {
 public:
  explicit Model(ModelConfig config);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  const ModelConfig& config() const { return config_; }
  ParameterSet& parameters() { return parameters_; }
  const ParameterSet& parameters() const { return parameters_; }
  const Parameter& token_table() const { return *parameters_.tables.front().weight; }

  const Parameter& head() const { return network_.head.table(); }
  const std::vector<Block>& blocks() const { return network_.blocks; }

  // The parts, any of which runs alone. Each takes or gives the residual stream, f32 [T, width]. After the
  // last block, rows that the batch does not list as read may hold anything finite.
  Var embed(Pass& pass) const { return share(pass, look_up(pass)); }
  // The two steps of that. Where ranks split the vocabulary, the first gives a term of a sum.
  Var look_up(Pass& pass) const { return network_.embed(pass, {pass.batch.tokens}); }
  Var share(Pass& pass, Var stream) const;
  bool is_of_share(const std::string& name) const;
  Var run_blocks(Pass& pass, Var stream, int64_t first, int64_t end) const;
  Var final_norm(Pass& pass, const Var& stream) const { return network_.final_norm(pass, stream); }
  // From the normed stream, against pass.batch.targets; see ops::head_loss.
  ops::TokenScores head_loss(Pass& pass, const Var& normed, const Tensor& token_weights,
                             const Group& group = {}) const {
    return network_.head.loss(pass, normed, token_weights, group);
  }
  op::Logits head_as_teacher(Pass& pass, const Var& normed) const {
    return network_.head.as_teacher(pass, normed);
  }
  // f32 [rows, vocabulary], for the rows listed (i32) or else for all.
  Tensor logits(Pass& pass, const Var& stream, const Tensor& rows = {}) const;

  // The embedding and all the blocks.
  Var forward(Pass& pass) const { return run_blocks(pass, embed(pass), 0, std::ssize(network_.blocks)); }

 private:
  ModelConfig config_;
  ParameterSet parameters_;
  Network network_;
};

}  // namespace shoal
