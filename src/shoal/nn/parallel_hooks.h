// The places where a mesh steps into a forward pass. This base class adds nothing, so a layer calls it in the
// same way on one rank or on many, and never asks which.
#pragma once

#include <functional>
#include <string>

#include "shoal/ops/attention.h"
#include "shoal/ops/experts.h"
#include "shoal/ops/linear.h"

namespace shoal {

struct Pass;
using Layer = std::function<Var(Pass&, const Var&)>;

namespace nn {

class ParallelHooks {
 public:
  virtual ~ParallelHooks() = default;
  static const ParallelHooks& none();

  // A block's attention or feed-forward layer, on its normed input.
  virtual Var branch(Pass& pass, const std::string& path, const Layer& layer, const Var& x) const;

  // That input, for a part of the layer that runs beforehand.
  virtual Var branch_input(Pass& pass, const std::string& path, const Var& x) const;

  // `layer` says which of the cache's pools to use, if the pass has a cache.
  virtual Var attend(Pass& pass, int64_t layer, const op::AttentionSpec& spec,
                     const ops::AttentionInputs& in) const;

  virtual ops::Routed route(Pass& pass, const Var& logits, const ops::Choosing& choosing) const;

  // `run` applies some of the experts to their rows.
  using RunExperts = std::function<Var(const Var& rows, const ops::RowAssignment&, Range experts)>;
  virtual Var experts(Pass& pass, const Var& sorted, const ops::RowAssignment& rows,
                      const RunExperts& run) const;
};

}  // namespace nn
}  // namespace shoal
