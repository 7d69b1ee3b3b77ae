// Carrying blocks of memory between the members of a group. Uses no thread team and no arena, so the
// background lane may call it too.
#pragma once

#include "shoal/backends/cpu/device.h"

namespace shoal::cpu {

// Rows of elements, with gaps between them.
struct Strip {
  char* origin;
  DType dtype;
  int64_t rows, columns, row_stride;
  DType wire;  // what it travels as: its own type, unless it is an f32 sum of narrower values
};

Strip strip_of(const Tensor& tensor, const op::Patch& patch);
// One row: a run of the elements from `origin` on.
Strip flat_strip(void* origin, DType dtype, Range run);

// For each member, this one included, the strips that go to it or come from it. The two ends list strips of
// equal shapes in the same order.
using Strips = std::vector<std::vector<Strip>>;

enum class Arrival : uint8_t { replaces, adds };

void transfer(const Kernels& kernels, const Group& group, const Strips& outgoing, const Strips& incoming,
              Arrival arrival);

// As op::AllReduce, of flat strips.
void all_reduce(const Kernels& kernels, const Group& group, const std::vector<Strip>& runs);
// As op::Send and op::Receive, except that the other rows are left alone.
void send_rows(const Kernels& kernels, const Group& group, int member, const Strip& matrix,
               const std::vector<Range>& rows);
void receive_rows(const Kernels& kernels, const Group& group, int member, const Strip& matrix,
                  const std::vector<Range>& rows);

}  // namespace shoal::cpu
