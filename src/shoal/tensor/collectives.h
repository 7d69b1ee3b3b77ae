// The operations that move values between ranks, or out of memory. See operations.h for the conventions.
//
// Every member of a group runs the same operation on tensors of the same types. None is run for a group of
// one. A backend that compiles has only those that stages and replicas need: AllReduce, Send and Receive.
#pragma once

#include <vector>

#include "shoal/comm/group.h"
#include "shoal/tensor/region.h"
#include "shoal/tensor/tensor.h"

namespace shoal::op {

// Each tensor becomes the sum of all the members', the same bits on each.
struct AllReduce {
  static constexpr auto kName = "all_reduce";
  Group group;
  std::vector<Tensor> tensors;  // updated
};

// A block of a tensor seen as a matrix. A vector is one row, and a quantised matrix one row of i32 words.
struct Patch {
  Range rows, columns;

  int64_t size() const { return rows.count * columns.count; }
};

Patch whole_patch(const Tensor& tensor);

// `whole` is cut by piece_of into a grid with `row_parts` rows, and the members hold its cells in order.
struct Sharded {
  Tensor part, whole;
  int64_t row_parts = 1;

  Patch patch_of(int member, int members) const;
};

// Fills each whole from the members' parts.
struct AllGather {
  static constexpr auto kName = "all_gather";
  Group group;
  std::vector<Sharded> tensors;
};

// Adds to each part its cell of every member's whole.
struct ReduceScatter {
  static constexpr auto kName = "reduce_scatter";
  Group group;
  std::vector<Sharded> tensors;
};

// Member m is sent x[sent[m]], and what it sends here goes to y[received[m]]. The patches of y do not
// overlap, and may be empty.
struct Exchange {
  static constexpr auto kName = "exchange";
  Group group;
  Tensor x;
  std::vector<Patch> sent, received;
  Tensor y;
};

// Between two members, who may keep the rows in different places: those of x, run after run, become those of
// y.
struct Send {
  static constexpr auto kName = "send";
  Group group;
  int member = 0;
  Tensor x;
  std::vector<Range> rows;
};

// The other rows of y are zeros.
struct Receive {
  static constexpr auto kName = "receive";
  Group group;
  int member = 0;
  Tensor y;
  std::vector<Range> rows;
};

// The members hold consecutive runs of the experts, and each has routed its own tokens.
struct ExpertTraffic {
  Group group;
  std::vector<Range> experts;  // of each member
  Tensor offsets;              // the Routing's
  Tensor counts;               // i32 [members, own experts]: the rows that each member has for each
  Tensor own_offsets;          // i32 [own experts + 1]: of all those rows, in expert order
};

// Fills in `counts` and `own_offsets`.
struct CountExpertRows {
  static constexpr auto kName = "count_expert_rows";
  ExpertTraffic traffic;
};

// Takes rows in a Routing's order to their experts' members, or brings them back, with zeros for the rows
// left over. The rows may be i32. Its backward is itself, the other way.
struct MoveExpertRows {
  static constexpr auto kName = "move_expert_rows";
  ExpertTraffic traffic;
  Tensor x;
  bool returning = false;
  Tensor y;
};

// y = ids - own.first where they are within `own`, and otherwise -1.
struct OwnIds {
  static constexpr auto kName = "own_ids";
  Tensor ids;
  Range own;
  Tensor y;
};

// Copies the values to slower storage, after which Backend::release may take their memory.
struct Offload {
  static constexpr auto kName = "offload";
  std::vector<Tensor> tensors;
};

// Copies them back, once, after Backend::reacquire.
struct Reload {
  static constexpr auto kName = "reload";
  std::vector<Tensor> tensors;
};

// What this member sends to the others. For experts' rows, if routing is even.
int64_t bytes_sent(const AllReduce& op);
int64_t bytes_sent(const AllGather& op);
int64_t bytes_sent(const ReduceScatter& op);
int64_t bytes_sent(const Exchange& op);
int64_t bytes_sent(const Send& op);
int64_t bytes_sent(const CountExpertRows& op);
int64_t bytes_sent(const MoveExpertRows& op);

}  // namespace shoal::op
