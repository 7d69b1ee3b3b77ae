// Ranks arranged along named axes.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "shoal/tensor/shape.h"

namespace shoal {

using AxisNames = std::vector<std::string>;

// The axes that jobs know, outermost first. A mesh for tensors alone may have any.
constexpr std::array<std::string_view, 6> kMeshAxes = {"pipeline", "data", "expert", "fsdp", "seq", "model"};

// The makers throw InputError, naming the sizes, for a shape that does not fit the ranks.
class Mesh {
 public:
  // One rank.
  Mesh() = default;
  // Ranks 0, 1, ... in row-major order. With a count of ranks, one size may be -1. Without names, the axes
  // are "0", "1", ...
  explicit Mesh(Shape sizes, AxisNames names = {}, int64_t rank_count = 0);
  // These ranks in row-major order.
  Mesh(Shape sizes, AxisNames names, std::vector<int> ranks);

  // The product of a shape within each host and one across hosts, with hosts outermost on each axis.
  // A host's ranks are consecutive.
  static Mesh hybrid(Shape within, Shape across, AxisNames names, int64_t hosts, int64_t ranks_per_host);

  // From "data=2,model=-1", with all of kMeshAxes. A -1 makes the mesh `rank_count` ranks; without one that
  // count is not looked at. With `across` it is a hybrid mesh, and `text` the shape within a host.
  static Mesh parse(std::string_view text, int64_t rank_count, std::string_view across = "",
                    int64_t hosts = 1);
  // Refuses, starting with `where`, the faults of such a text that no count of ranks would mend.
  static void check_text(std::string_view text, std::string_view where);

  const Shape& sizes() const { return sizes_; }
  const AxisNames& names() const { return names_; }
  const std::vector<int>& ranks() const { return ranks_; }
  int size() const { return static_cast<int>(ranks_.size()); }
  bool has_axis(std::string_view name) const;
  bool has_rank(int rank) const;

  // Several axes count as one, the first most significant. An axis that the mesh lacks has size 1.
  int64_t size_along(const AxisNames& axes) const;
  int64_t index_along(const AxisNames& axes, int rank) const;
  // The ranks that differ from this one only along the axes, by their index_along.
  std::vector<int> ranks_along(const AxisNames& axes, int rank) const;

  // "data=2,model=2", without the axes of size 1; "data=1" for one rank.
  std::string to_string() const;

  bool operator==(const Mesh&) const = default;

 private:
  struct Stride {
    int64_t size, step;
  };
  Stride stride_of(std::string_view name) const;
  int64_t place_of(int rank) const;

  Shape sizes_;
  AxisNames names_;
  std::vector<int> ranks_ = {0};
};

}  // namespace shoal
