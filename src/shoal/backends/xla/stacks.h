// Above the backend each expert has matrices of its own. On the devices a layer's experts lie in one array,
// so that a loop can index them and the `expert` axis can split them. A stack forms when its matrices are
// first used together, and any other use takes it apart again.
#pragma once

#include "shoal/backends/xla/executor.h"

namespace shoal::xla {

struct Stack {
  Tensor whole;
  std::vector<std::weak_ptr<Slot>> layers;  // empty where an expert has no such matrix
  std::optional<HostTensor> copy;           // while its layers are being read one after another
};

// The same operations, on whole stacks: a grouped Linear is left with one group.
void use_stacks(Executor& executor, op::Linear& op);
void use_stacks(Executor& executor, op::LinearBackward& op);
void use_stacks(Executor& executor, op::GradNorm& op);
void use_stacks(Executor& executor, op::AdamW& op);

HostTensor read_layer(Executor& executor, const Slot& layer);
void take_apart(Executor& executor, const Slot& layer);

}  // namespace shoal::xla
