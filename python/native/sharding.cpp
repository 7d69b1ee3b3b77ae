// Meshes, and tensors and jobs on them. A spec crosses as each dimension's axes, a placement as a dimension
// or None.
#include "bindings.h"

namespace shoal::python {
namespace {

using Dimensions = std::vector<AxisNames>;
using ShardedDimensions = std::vector<std::optional<int64_t>>;

Placements placements_from(const ShardedDimensions& dimensions) {
  Placements placements(dimensions.size());
  for (size_t axis = 0; axis < dimensions.size(); ++axis) {
    if (const std::optional<int64_t> dimension = dimensions[axis]) placements[axis] = Shard{*dimension};
  }
  return placements;
}

void distribute_by(
    Recipe& recipe, const Mesh& mesh,
    const std::function<std::optional<Dimensions>(const std::string&, const Shape&)>& partition) {
  const PartitionFunction as_spec = [&](const std::string& name, const Shape& shape) {
    const std::optional<Dimensions> dimensions = partition(name, shape);
    return dimensions ? std::optional(PartitionSpec{*dimensions}) : std::nullopt;
  };
  distribute_module(recipe, mesh, partition ? as_spec : nullptr);
}

}  // namespace

void bind_sharding(nb::module_& module) {
  nb::class_<Mesh>(module, "Mesh")
      .def(nb::init<Shape, AxisNames, int64_t>())
      .def(nb::init<Shape, AxisNames, std::vector<int>>())
      .def_static("hybrid", &Mesh::hybrid)
      .def_prop_ro("sizes", &Mesh::sizes)
      .def_prop_ro("names", &Mesh::names)
      .def_prop_ro("ranks", &Mesh::ranks);

  nb::class_<DistributedTensor>(module, "DistributedTensor")
      .def_ro("shape", &DistributedTensor::shape)
      .def_prop_ro("spec", [](const DistributedTensor& tensor) { return tensor.spec.dimensions; })
      .def("shard",
           [](const DistributedTensor& tensor, int rank) { return TensorView{tensor.shards.at(rank)}; })
      .def("whole", [](const DistributedTensor& tensor) { return TensorView{tensor.whole()}; }, WithoutGil());

  module.def(
      "mark_tensor",
      [](const ForeignArray& array, const Mesh& mesh, const Dimensions& spec) {
        return mark_sharding(borrowed(array), mesh, {spec});
      },
      WithoutGil());
  module.def(
      "distribute_tensor",
      [](const ForeignArray& array, const Mesh& mesh, const ShardedDimensions& placements) {
        return distribute_tensor(borrowed(array), mesh, placements_from(placements));
      },
      WithoutGil());
  module.def("mark_parameters", [](Recipe& recipe, const std::string& pattern, const Mesh& mesh,
                                   const Dimensions& spec) { mark_sharding(recipe, pattern, mesh, {spec}); });
  module.def("distribute_module", &distribute_by, nb::arg(), nb::arg(), nb::arg().none(), WithoutGil());
}

}  // namespace shoal::python
