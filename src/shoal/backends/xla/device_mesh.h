// The devices of one host as a mesh, and how a tensor is split over them.
#pragma once

#include <array>
#include <vector>

#include "shoal/tensor/shape.h"

namespace shoal::xla {

// Outermost first. Devices are laid out row-major.
enum class Axis : uint8_t { data, expert, fsdp, seq, model };

constexpr std::array kAxes = {Axis::data, Axis::expert, Axis::fsdp, Axis::seq, Axis::model};

using Axes = std::vector<Axis>;
// The axes that split each dimension, the first most significant. Dimensions past its end are whole.
using Spec = std::vector<Axes>;

// A batch is split into whole examples over the first three, and each of those shards is cut over `seq`.
inline Axes token_axes() { return {Axis::data, Axis::fsdp, Axis::expert, Axis::seq}; }

struct DeviceMesh {
  std::array<int64_t, kAxes.size()> sizes = {1, 1, 1, 1, 1};
  int64_t first = 0;  // among the process's devices; the others follow it

  int64_t operator[](Axis axis) const { return sizes[static_cast<size_t>(axis)]; }
  int64_t devices() const;
  int64_t ways(const Axes& axes) const;
  int64_t stride(Axis axis) const;
  // Which of the ways(axes) pieces a device holds.
  int64_t piece_of(int64_t device, const Axes& axes) const;

  // The nearest spec that splits `shape` evenly, with an entry for each dimension and no axis of size 1.
  // An axis that does not divide its dimension moves to one that it does divide, or else is dropped.
  Spec fitted(const Spec& spec, const Shape& shape) const;
  Shape shard_shape(const Spec& spec, Shape shape) const;
};

// `axis` alone if the spec splits that dimension over it, or else none.
Axes axis_in(const Spec& spec, size_t dimension, Axis axis);

}  // namespace shoal::xla
