// The layers that every family is built from. Constructing one declares its parameters.
#pragma once

#include <span>

#include "shoal/nn/parameters.h"
#include "shoal/nn/pass.h"
#include "shoal/ops/linear.h"

namespace shoal::nn {

class Embedding {
 public:
  Embedding(const Scope& scope, int64_t count, int64_t width,
            Parameter::Quantizing quantizing = Parameter::Quantizing::any);

  Var operator()(Pass& pass, const Tensor& ids) const;
  const Parameter& table() const { return *site_->weight; }

 private:
  const LinearSite* site_;
};

// From the normed stream to the logits of this rank's part of the vocabulary.
class Head {
 public:
  // `table` is its own, or the embedding's. For `cap`, see op::HeadLoss.
  Head(const Scope& scope, Parameter& table, float cap);

  // f32. `adapters` is as a batch's, for the rows of x.
  Tensor logits(Pass& pass, const Var& x, const Tensor& adapters) const;
  // Against pass.batch.targets; see ops::head_loss.
  ops::TokenScores loss(Pass& pass, const Var& x, const Tensor& token_weights, const Group& group = {}) const;
  // For another model's loss to learn from.
  op::Logits as_teacher(Pass& pass, const Var& x) const;
  const Parameter& table() const { return *site_->weight; }
  bool has_adapters() const { return !site_->adapters.empty(); }

 private:
  struct Inputs {
    Var x, weight;
    ops::ExtraLogits extra;
  };
  Inputs inputs_of_loss(Tape& tape, const Var& x) const;

  const LinearSite* site_;
  float cap_;
};

struct LinearOptions {
  Split split;
  bool bias = false;
  bool transposed = false;  // stored as [in, out], like GPT-2's
  bool is_router = false;   // kept in f32, and not given an adapter unless named
  int64_t expert = -1;
  bool is_read_by_head = false;  // see Linear::by_head
};

class Linear {
 public:
  Linear(const Scope& scope, int64_t inputs, int64_t outputs, LinearOptions options = {});

  Var operator()(Pass& pass, const Var& x) const;
  const LinearSite& site() const { return *site_; }

  // For a layer without a bias whose outputs are `heads` equal runs, where x has a head for each. The first
  // gives those outputs of each head, and the second multiplies by their transpose. Nothing is recorded.
  Var by_head(Pass& pass, const Var& x, int64_t heads, Range outputs) const;
  Var to_inputs_by_head(Pass& pass, const Var& x, int64_t heads, Range outputs) const;

  // Each layer takes its own run of the rows.
  static Var grouped(Pass& pass, std::span<const Linear> layers, const Var& x,
                     const ops::RowAssignment& rows);

 private:
  const LinearSite* site_;
};

class Norm {
 public:
  // rms_around_one multiplies by 1 + weight.
  enum class Kind : uint8_t { rms, rms_around_one, layer };

  Norm(const Scope& scope, Kind kind, int64_t width, float epsilon);

  Var operator()(Pass& pass, const Var& x) const;

 private:
  const Parameter* weight_;
  const Parameter* bias_;
  float epsilon_;
  Kind kind_;
};

// An RMS norm over each run of `width` elements, whose weights are all `scale`.
Var unweighted_norm(Pass& pass, const Var& x, int64_t width, float epsilon, float scale = 1);

// `layer`, with its output multiplied by a constant.
Layer scaled(const Scope& scope, Layer layer, float factor);

// stream + scale * dropout(branch). The scope tells its dropout mask from every other.
class Residual {
 public:
  Residual(const Scope& scope, float scale);

  Var operator()(Pass& pass, const Var& stream, const Var& branch) const;

 private:
  uint64_t site_;
  float scale_;
};

}  // namespace shoal::nn
