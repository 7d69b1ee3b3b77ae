// The records of a TensorBoard event file. A file is a header followed by any number of scalar events.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace shoal {

struct TaggedScalar {
  std::string tag;
  float value = 0;
};

// Also tells a TensorBoard that is already running to forget what earlier files in the folder told it.
// Times are in seconds since 1970.
std::string event_file_header(double wall_time);

std::string scalar_event(double wall_time, int64_t step, const std::vector<TaggedScalar>& scalars);

}  // namespace shoal
