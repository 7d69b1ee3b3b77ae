// How a tensor is split over a mesh, said per dimension (a spec) or per mesh axis (placements).
#pragma once

#include <variant>

#include "shoal/parallel/mesh.h"
#include "shoal/tensor/region.h"

namespace shoal {

struct PartitionSpec {
  // For each dimension, the axes that split it, most significant first. Dimensions left off are whole, and
  // axes left out replicate.
  std::vector<AxisNames> dimensions;

  // From "(model, none)" or "none, (data, fsdp)". Throws InputError.
  static PartitionSpec parse(std::string_view text);
  std::string to_string() const;

  // Empty for a dimension that is whole.
  const AxisNames& axes_of(size_t dimension) const;
  // Dimension by dimension.
  AxisNames all_axes() const;

  // Throws InputError, starting with `where`, for too many dimensions, or an axis that is unknown or
  // repeated.
  void check(const Mesh& mesh, const Shape& shape, std::string_view where) const;

  // The block that a rank holds; it may be empty.
  Region region_of(const Mesh& mesh, const Shape& shape, int rank) const;

  bool operator==(const PartitionSpec&) const = default;
};

struct Replicate {
  bool operator==(const Replicate&) const = default;
};

struct Shard {
  int64_t dimension = 0;  // negative counts from the last
  bool operator==(const Shard&) const = default;
};

// One for each axis of the mesh.
using Placements = std::vector<std::variant<Replicate, Shard>>;

// Throws InputError.
PartitionSpec spec_of(const Placements& placements, const Mesh& mesh, size_t dimensions);

}  // namespace shoal
