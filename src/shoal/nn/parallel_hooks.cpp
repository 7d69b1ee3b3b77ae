#include "shoal/nn/parallel_hooks.h"

#include "shoal/nn/pass.h"
#include "shoal/ops/attention.h"

namespace shoal::nn {

const ParallelHooks& ParallelHooks::none() {
  static const ParallelHooks kNone;
  return kNone;
}

Var ParallelHooks::branch(Pass& pass, const std::string& /*path*/, const Layer& layer, const Var& x) const {
  return layer(pass, x);
}

Var ParallelHooks::attend(Pass& pass, int64_t layer, const op::AttentionSpec& spec, const Var& q,
                          const Var& k, const Var& v) const {
  if (pass.cache == nullptr) return ops::attention(pass.tape, q, k, v, pass.batch.segments, spec);
  return {
      pass.cache->attend(layer, pass.page_tables,
                         {q.value, k.value, v.value, pass.batch.segments, pass.batch.positions, {}, spec})};
}

ops::Routed ParallelHooks::route(Pass& pass, const Var& logits, const ops::Choosing& choosing) const {
  return ops::route(pass.tape, logits, pass.batch.examples, choosing, pass.router);
}

Var ParallelHooks::experts(Pass& /*pass*/, const Var& sorted, const ops::RowAssignment& rows,
                           const RunExperts& run) const {
  return run(sorted, rows, {0, rows.group_offsets.size() - 1});
}

}  // namespace shoal::nn
