// One rank's view of a mesh.
#pragma once

#include "shoal/comm/group.h"
#include "shoal/parallel/mesh.h"

namespace shoal {

struct Rank {
  Mesh mesh;
  int number = 0;
  std::shared_ptr<Links> links;  // null for one rank alone, and in a plan

  int64_t size_along(const std::string& axis) const { return mesh.size_along({axis}); }
  int64_t index_along(const std::string& axis) const { return mesh.index_along({axis}, number); }
  Group group(const AxisNames& axes, Channel channel = Channel::compute) const {
    return {links, mesh.ranks_along(axes, number), number, channel};
  }
};

}  // namespace shoal
