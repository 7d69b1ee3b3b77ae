#include "shoal/backends/xla/device_mesh.h"

#include <algorithm>

#include "shoal/base/error.h"

namespace shoal::xla {

int64_t DeviceMesh::devices() const { return sizes[0] * stride(kAxes[0]); }

int64_t DeviceMesh::ways(const Axes& axes) const {
  int64_t product = 1;
  for (const Axis axis : axes) product *= (*this)[axis];
  return product;
}

int64_t DeviceMesh::stride(Axis axis) const {
  int64_t product = 1;
  for (size_t inner = static_cast<size_t>(axis) + 1; inner < sizes.size(); ++inner) product *= sizes[inner];
  return product;
}

int64_t DeviceMesh::piece_of(int64_t device, const Axes& axes) const {
  int64_t piece = 0;
  for (const Axis axis : axes) piece = piece * (*this)[axis] + device / stride(axis) % (*this)[axis];
  return piece;
}

Spec DeviceMesh::fitted(const Spec& spec, const Shape& shape) const {
  Spec result(shape.size());
  const auto try_on = [&](size_t dimension, Axis axis) {
    if (shape[dimension] % (ways(result[dimension]) * (*this)[axis]) != 0) return false;
    result[dimension].push_back(axis);
    return true;
  };
  Axes left_over;
  for (size_t dimension = 0; dimension < std::min(spec.size(), shape.size()); ++dimension) {
    for (const Axis axis : spec[dimension]) {
      if ((*this)[axis] > 1 && !try_on(dimension, axis)) left_over.push_back(axis);
    }
  }
  for (const Axis axis : left_over) {
    for (size_t dimension = 0; dimension < shape.size() && !try_on(dimension, axis);) ++dimension;
  }
  return result;
}

Shape DeviceMesh::shard_shape(const Spec& spec, Shape shape) const {
  for (size_t dimension = 0; dimension < std::min(spec.size(), shape.size()); ++dimension) {
    const int64_t pieces = ways(spec[dimension]);
    if (shape[dimension] % pieces != 0) fail("xla: {} does not split {} ways", to_string(shape), pieces);
    shape[dimension] /= pieces;
  }
  return shape;
}

Axes axis_in(const Spec& spec, size_t dimension, Axis axis) {
  return dimension < spec.size() && std::ranges::count(spec[dimension], axis) > 0 ? Axes{axis} : Axes{};
}

}  // namespace shoal::xla
