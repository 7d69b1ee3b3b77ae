// What an operation asks of a machine, whichever machine that is.
#pragma once

#include <optional>
#include <vector>

#include "shoal/comm/group.h"
#include "shoal/tensor/operations.h"

namespace shoal {

// The kinds of arithmetic that machines do at different rates.
enum class Unit : uint8_t { f32, bf16, int8, int4, attention_f32, attention_bf16, int16 };
constexpr size_t kUnits = 7;

struct Work {
  Unit unit = Unit::f32;
  double operations = 0;  // two for each multiply-add that the result needs
  double effort = 0;      // those, and the packing and tiling around them counted in the same coin
  double bytes = 0;       // read from memory or written to it

  double file_bytes = 0;
  double sent_bytes = 0;  // to the group's other members
  int rounds = 0;         // of messages, each of which takes the link's latency
  Group group;
  std::optional<int> peer;  // the one member that is sent to, if not all are

  // Work in the background goes on beside what follows, until an entry waits for it.
  enum class Lane : uint8_t { foreground, background, wait };
  Lane lane = Lane::foreground;
  uint64_t ticket = 0;  // of what is started or waited for
};

// What the shape backend is told of the values that it cannot see.
struct Expected {
  double example_tokens = 1;  // of a segment
  double target_share = 1;    // of the tokens
  double cached_tokens = 0;   // that a sequence has before this step's
  // As CpuOptions has them.
  bool rounds_gradients = true;
  bool narrows_products = false;
};

// One entry for each kind of arithmetic in the operation, and at least one.
void add_work(const op::Operation& operation, const Expected& expected, std::vector<Work>& work);

// The sizes of the large tensors that the cpu backend makes for itself while it runs the operation.
std::vector<size_t> scratch_bytes(const op::Operation& operation, const Expected& expected);

}  // namespace shoal
