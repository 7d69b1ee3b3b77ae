#include "shoal/backends/xla/hlo/partitioning.h"

#include <fmt/format.h>

#include <map>

namespace shoal::xla {
namespace {

constexpr std::array kAxisNames = {"data", "expert", "fsdp", "seq", "model"};

// Axes of size 1 are no part of the module's mesh.
std::string axes_text(const DeviceMesh& mesh, const Axes& axes, bool with_sizes = false) {
  std::string text;
  for (const Axis axis : axes) {
    if (mesh[axis] == 1) continue;
    text += fmt::format("{}\"{}\"", text.empty() ? "" : ", ", kAxisNames[static_cast<size_t>(axis)]);
    if (with_sizes) text += fmt::format("={}", mesh[axis]);
  }
  return text;
}

}  // namespace

std::string MeshBuilder::mesh_text() const {
  if (!is_partitioned()) return {};
  return fmt::format("sdy.mesh @mesh = <[{}]>\n", axes_text(mesh_, {kAxes.begin(), kAxes.end()}, true));
}

std::string MeshBuilder::sharding_text(const Spec& spec, int64_t rank) const {
  std::string text;
  for (size_t i = 0; i < rank; ++i)
    text += fmt::format("{}{{{}}}", i == 0 ? "" : ", ", i < spec.size() ? axes_text(mesh_, spec[i]) : "");
  return fmt::format("<@mesh, [{}]>", text);
}

Value MeshBuilder::constrain(Value x, const Spec& spec) {
  if (!is_partitioned()) return x;
  return define({x.array_type()}, fmt::format("sdy.sharding_constraint {} {} : {}", x.name(),
                                              sharding_text(spec, x.rank()), text_of(x.array_type())))[0];
}

Value MeshBuilder::by_token(Value x, const Axes& column_axes) {
  Spec spec = {token_axes(), column_axes};
  for (int64_t i = 0; i < 2; ++i) {
    if (i >= x.rank() || x.dim(i) % mesh_.ways(spec[i]) != 0) spec[i].clear();
  }
  return constrain(x, spec);
}

Values MeshBuilder::per_device(const std::vector<Split>& inputs, const std::vector<Spec>& results,
                               const Body& body) {
  Values operands;
  for (const Split& input : inputs) operands.push_back(input.value);
  if (!is_partitioned()) return body(operands);

  ArrayTypes pieces;
  std::vector<std::string> in_shardings;
  for (const auto& [value, spec] : inputs) {
    pieces.push_back({value.type(), mesh_.shard_shape(spec, value.dims())});
    in_shardings.push_back(sharding_text(spec, value.rank()));
  }
  const Nested inner = region(pieces, body);
  std::vector<std::string> arguments;
  for (const Value& argument : inner.arguments)
    arguments.push_back(argument.name() + ": " + text_of(argument.array_type()));
  ArrayTypes wholes = types_of(inner.results);
  std::vector<std::string> out_shardings;
  for (size_t i = 0; i < wholes.size(); ++i) {
    for (size_t dimension = 0; dimension < std::min(results[i].size(), wholes[i].dims.size()); ++dimension)
      wholes[i].dims[dimension] *= mesh_.ways(results[i][dimension]);
    out_shardings.push_back(sharding_text(results[i], std::ssize(wholes[i].dims)));
  }
  return define(
      wholes, fmt::format("sdy.manual_computation({}) in_shardings=[{}] out_shardings=[{}] "
                          "manual_axes={{{}}} ({}) {{\n{}sdy.return {} : {}\n}} : ({}) -> ({})",
                          names_text(operands), fmt::join(in_shardings, ", "), fmt::join(out_shardings, ", "),
                          axes_text(mesh_, {kAxes.begin(), kAxes.end()}), fmt::join(arguments, ", "),
                          inner.instructions, names_text(inner.results), types_text(types_of(inner.results)),
                          types_text(types_of(operands)), types_text(wholes)));
}

Value MeshBuilder::piece_index(const Axes& axes) {
  Value piece = full(*this, Type::i32, {}, 0);
  if (mesh_.ways(axes) == 1) return piece;
  const Value device = to(emit("partition_id", {}, {Type::u32}), Type::i32);
  for (const Axis axis : axes) piece = piece * mesh_[axis] + device / mesh_.stride(axis) % mesh_[axis];
  return piece;
}

std::string MeshBuilder::group_attributes(const Axes& axes) {
  std::map<int64_t, Shape> groups;  // by their first device
  for (int64_t device = 0; device < mesh_.devices(); ++device) {
    int64_t first = device;
    for (const Axis axis : axes) first -= mesh_.piece_of(device, {axis}) * mesh_.stride(axis);
    groups[first].push_back(device);
  }
  std::vector<std::string> lists;
  lists.reserve(groups.size());
  for (const auto& [first, group] : groups) lists.push_back(to_string(group));
  return fmt::format(
      "channel_handle = #stablehlo.channel_handle<handle = {}, type = 1>, "
      "replica_groups = dense<[{}]> : tensor<{}x{}xi64>",
      ++channels_, fmt::join(lists, ", "), groups.size(), mesh_.ways(axes));
}

Value MeshBuilder::all_reduce(Fold fold, Value x, const Axes& axes) {
  if (mesh_.ways(axes) == 1) return x;
  return emit_many("all_reduce", {x}, {x.array_type()}, group_attributes(axes) + ", use_global_device_ids",
                   {fold_region(*this, fold, x.type())})[0];
}

Value MeshBuilder::reduce_scatter(Value x, int64_t dimension, Type sent) {
  const int64_t ways = mesh_[Axis::fsdp];
  const std::string groups = group_attributes({Axis::fsdp});
  ArrayType piece = x.array_type();
  piece.dims[dimension] /= ways;
  if (sent == x.type()) {
    return emit_many(
        "reduce_scatter", {x}, {piece},
        fmt::format("{}, use_global_device_ids, scatter_dimension = {} : i64", groups, dimension),
        {fold_region(*this, Fold::sum, x.type())})[0];
  }
  // A reduce-scatter in bf16 would round at every hop.
  Shape apart = piece.dims;
  apart.insert(apart.begin() + dimension, ways);
  const Value pieces = emit(
      "all_to_all", {reshape(to(x, sent), apart)}, {sent, apart},
      fmt::format("{0}, split_dimension = {1} : i64, concat_dimension = {1} : i64, split_count = {2} : i64",
                  groups, dimension, ways));
  return reshape(sum(to_f32(pieces), dimension), piece.dims);
}

Value MeshBuilder::sum_gradient(Value x, Axes axes, const Spec& spec, Type sent) {
  for (size_t dimension = 0; dimension < spec.size(); ++dimension) {
    if (!axis_in(spec, dimension, Axis::fsdp).empty() && std::erase(axes, Axis::fsdp) > 0)
      x = reduce_scatter(x, dimension, sent);
  }
  return all_reduce(Fold::sum, x, axes);
}

}  // namespace shoal::xla
