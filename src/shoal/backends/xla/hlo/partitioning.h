// Sharding annotations for the Shardy partitioner, and regions in which each device works by itself.
// On one device none of them leaves a trace.
#pragma once

#include "shoal/backends/xla/device_mesh.h"
#include "shoal/backends/xla/hlo/arrays.h"

namespace shoal::xla {

struct Split {
  Value value;
  Spec spec;
};

class MeshBuilder : public Builder {
 public:
  explicit MeshBuilder(const DeviceMesh& mesh) : mesh_(mesh) {}

  const DeviceMesh& mesh() const { return mesh_; }
  bool is_partitioned() const { return mesh_.devices() > 1; }

  // The module's line that names the mesh.
  std::string mesh_text() const;
  // "<@mesh, [{"fsdp"}, {}]>"
  std::string sharding_text(const Spec& spec, int64_t rank) const;

  // Tells the compiler how a value is split. It inserts whatever collectives that takes.
  Value constrain(Value x, const Spec& spec);
  // token_axes(), or none if so many tokens do not split over them.
  Axes axes_for_tokens(int64_t count) const {
    return count % mesh_.ways(token_axes()) == 0 ? token_axes() : Axes{};
  }
  // For a value with a row for each token. What does not divide is left whole.
  Value by_token(Value x, const Axes& column_axes = {});

  // Runs `body` on each device's piece of the inputs, and can use no other value. Each result must be the
  // same along the axes that its spec does not name.
  Values per_device(const std::vector<Split>& inputs, const std::vector<Spec>& results, const Body& body);
  // Inside such a body: which piece this device holds (an i32 scalar), and a fold over the pieces.
  Value piece_index(const Axes& axes);
  Value all_reduce(Fold fold, Value x, const Axes& axes);

  // The sum of a weight's gradient over `axes`. If `fsdp` is one, and ends an entry of `spec`, each device is
  // left with its own piece of that dimension; those pieces travel as `sent`, and are summed in f32.
  Value sum_gradient(Value x, Axes axes, const Spec& spec, Type sent);

 private:
  std::string group_attributes(const Axes& axes);
  Value reduce_scatter(Value x, int64_t dimension, Type sent);

  DeviceMesh mesh_;
  int channels_ = 0;
};

}  // namespace shoal::xla
