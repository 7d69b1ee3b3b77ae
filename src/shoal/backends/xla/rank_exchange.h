// What a rank on XLA's devices sends to other ranks and gets from them. It goes by way of the host, in the
// cpu backend's messages, so the other ranks may have either backend. A program ends where its values must
// leave; threads then carry them while the devices go on with the next.
#pragma once

#include <map>

#include "shoal/backends/cpu/lane.h"
#include "shoal/backends/xla/executor.h"

namespace shoal::xla {

// A group without links, as in a rehearsal, cuts the programs in the same places and moves nothing.
class RankExchange {
 public:
  explicit RankExchange(Executor& executor) : executor_(executor) {}

  void send(const op::Send& op);
  void receive(const op::Receive& op);

  // As the backend's. The tensors have no values in between.
  uint64_t start(const op::AllReduce& op);
  void finish(uint64_t ticket);

  // Makes the norm of this rank's gradients that of all the group's.
  void join_norms(const op::GradNorm& op);

 private:
  // An array while it is being summed: one tensor, or a stack whose layers may come in several operations.
  struct Staged {
    Slot values;
    std::shared_ptr<std::string> bytes;
    int64_t unsummed = 0;  // of its tensors
    uint64_t last_ticket = 0;
  };
  struct Piece {
    Staged* array;
    int64_t layer;
    int64_t size;
  };

  Piece stage(const Tensor& tensor);
  void sum(const Group& group, const std::vector<Piece>& pieces) const;

  Executor& executor_;
  std::map<std::shared_ptr<Slot>, Staged> staged_;
  uint64_t last_send_ = 0;
  // Apart, so that a stage's neighbour never waits behind a sum.
  cpu::Lane sending_, summing_;
};

}  // namespace shoal::xla
