#include "shoal/nn/attention.h"

#include "shoal/ops/attention.h"

namespace shoal::nn {

Var rotate(Pass& pass, const RotaryConfig& config, const Var& x) {
  if (!pass.rotary_table) {
    Backend& backend = pass.tape.backend();
    const Tensor frequencies = backend.upload_floats(config.frequencies);
    pass.rotary_table = backend.empty(DType::f32, {pass.batch.positions.size(), 2 * frequencies.size()});
    backend.run(op::RotaryTable{pass.batch.positions, frequencies, config.scale, pass.rotary_table});
  }
  return ops::rotary(pass.tape, x, pass.rotary_table);
}

Var attend(Pass& pass, int64_t layer, const op::AttentionSpec& spec, const Var& q, const Var& k,
           const Var& v) {
  return pass.hooks->attend(pass, layer, spec, q, k, v);
}

}  // namespace shoal::nn
