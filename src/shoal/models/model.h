// A language model: an embedding, a list of blocks and a head. One definition trains, prefills and decodes.
#pragma once

#include <functional>

#include "shoal/models/config.h"

namespace shoal {

// x += layer(norm(x)). Its path is the layer's.
struct Branch {
  std::string path;
  Layer norm, layer;
  nn::Residual add;
};

struct Block {
  std::string path;
  Branch attention, feed_forward;
};

struct BlockParts {
  Layer attention_norm, attention, feed_forward_norm, feed_forward;
};

// x += attention(norm(x)); x += feed_forward(norm(x)).
Block pre_norm_block(const Scope& scope, BlockParts parts);

// What a family builds.
struct Network {
  std::function<Var(Pass&)> embed;
  std::vector<Block> blocks;
  Layer final_norm;
  const Parameter* token_table = nullptr;
};

// Building one only declares its parameters; models/weights.h gives them values.
class Model {
 public:
  explicit Model(ModelConfig config);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  const ModelConfig& config() const { return config_; }
  ParameterSet& parameters() { return parameters_; }
  const ParameterSet& parameters() const { return parameters_; }
  const Parameter& token_table() const { return *network_.token_table; }

  const Parameter& head() const { return head_.table(); }
  const std::vector<Block>& blocks() const { return network_.blocks; }

  // The parts, any of which runs alone. Each takes or gives the residual stream, f32 [T, width].
  Var embed(Pass& pass) const { return network_.embed(pass); }
  Var run_blocks(Pass& pass, Var stream, int64_t first, int64_t end) const;
  Var final_norm(Pass& pass, const Var& stream) const { return network_.final_norm(pass, stream); }
  // Against pass.batch.targets; see ops::head_loss.
  ops::TokenScores loss(Pass& pass, const Var& stream, const Tensor& target_weight = {}) const;
  // The same from the normed stream, where the group's members share the vocabulary.
  ops::TokenScores head_loss(Pass& pass, const Var& normed, const Tensor& target_weight,
                             const Group& group) const {
    return head_.loss(pass, normed, target_weight, group);
  }
  // f32 [rows, vocabulary], for the rows listed (i32) or else for all.
  Tensor logits(Pass& pass, const Var& stream, const Tensor& rows = {}) const;

  // The embedding and all the blocks.
  Var forward(Pass& pass) const { return run_blocks(pass, embed(pass), 0, std::ssize(network_.blocks)); }

 private:
  ModelConfig config_;
  ParameterSet parameters_;
  Network network_;
  nn::Head head_;
};

}  // namespace shoal
