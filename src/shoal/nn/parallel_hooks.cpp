#include "shoal/nn/parallel_hooks.h"

#include "shoal/nn/pass.h"

namespace shoal::nn {

const ParallelHooks& ParallelHooks::none() {
  static const ParallelHooks kNone;
  return kNone;
}

Var ParallelHooks::branch(Pass& pass, const std::string& /*path*/, const Layer& layer, const Var& x) const {
  return layer(pass, x);
}

Var ParallelHooks::branch_input(Pass& /*pass*/, const std::string& /*path*/, const Var& x) const { return x; }

Var ParallelHooks::attend(Pass& pass, int64_t layer, const op::AttentionSpec& spec,
                          const ops::AttentionInputs& in) const {
  if (pass.cache == nullptr) return ops::attention(pass.tape, in, pass.batch.tree(), spec);
  return {pass.cache->attend(
      layer, pass.page_tables,
      {in.q.value, in.k.value, in.v.value, pass.batch.segments, pass.batch.positions, {}, spec},
      in.sinks.value)};
}

ops::Routed ParallelHooks::route(Pass& pass, const Var& logits, const ops::Choosing& choosing) const {
  return ops::route(pass.tape, logits, {pass.batch.examples, pass.batch.members}, choosing, pass.router);
}

Var ParallelHooks::experts(Pass& /*pass*/, const Var& sorted, const ops::RowAssignment& rows,
                           const RunExperts& run) const {
  return run(sorted, rows, {0, rows.group_offsets.size() - 1});
}

}  // namespace shoal::nn
