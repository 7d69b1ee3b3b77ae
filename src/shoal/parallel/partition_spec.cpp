#include "shoal/parallel/partition_spec.h"

#include <fmt/format.h>

#include <algorithm>

#include "shoal/base/error.h"
#include "shoal/base/wording.h"

namespace shoal {
namespace {

// The items between the commas that no bracket encloses.
std::vector<std::string_view> items_of(std::string_view text) {
  std::vector<std::string_view> items;
  int depth = 0;
  size_t start = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    depth += static_cast<int>(text[at] == '(') - static_cast<int>(text[at] == ')');
    if (text[at] != ',' || depth != 0) continue;
    items.push_back(text.substr(start, at - start));
    start = at + 1;
  }
  if (start < text.size()) items.push_back(text.substr(start));
  return items;
}

// The items of "(a, b)", or of "a, b".
std::vector<std::string_view> list_in(std::string_view text) {
  const bool is_enclosed = items_of(text).size() == 1 && text.starts_with('(') && text.ends_with(')');
  return items_of(is_enclosed ? text.substr(1, text.size() - 2) : text);
}

}  // namespace

PartitionSpec PartitionSpec::parse(std::string_view text) {
  std::string bare(text);
  // Python's tuples, and the arrays of TOML and JSON, read the same.
  std::erase_if(bare, [](char letter) { return letter == ' ' || letter == '"' || letter == '\''; });
  std::ranges::replace(bare, '[', '(');
  std::ranges::replace(bare, ']', ')');
  PartitionSpec spec;
  for (const std::string_view entry : list_in(bare)) {
    AxisNames& axes = spec.dimensions.emplace_back();
    for (const std::string_view axis : list_in(entry)) {
      if (axis.find_first_of("()") != std::string_view::npos)
        fail_input("'{}' is not a partition spec, such as (model, fsdp) or (none, (data, fsdp))", text);
      if (axis != "none" && axis != "None" && axis != "null") axes.emplace_back(axis);
    }
  }
  return spec;
}

std::string PartitionSpec::to_string() const {
  std::vector<std::string> entries;
  entries.reserve(dimensions.size());
  for (const AxisNames& axes : dimensions) {
    entries.push_back(axes.empty() ? "none" : axes.size() == 1 ? axes[0] : "(" + comma_list(axes) + ")");
  }
  return "(" + comma_list(entries) + ")";
}

const AxisNames& PartitionSpec::axes_of(size_t dimension) const {
  static const AxisNames kNone;
  return dimension < dimensions.size() ? dimensions[dimension] : kNone;
}

AxisNames PartitionSpec::all_axes() const {
  AxisNames all;
  for (const AxisNames& axes : dimensions) all.insert(all.end(), axes.begin(), axes.end());
  return all;
}

void PartitionSpec::check(const Mesh& mesh, const Shape& shape, std::string_view where) const {
  if (dimensions.size() > shape.size()) {
    fail_input("{}: the spec {} has more entries than the shape {} has dimensions", where, to_string(),
               shoal::to_string(shape));
  }
  const AxisNames all = all_axes();
  for (const std::string& axis : all) {
    if (!mesh.has_axis(axis)) {
      fail_input("{}: '{}' in the spec {} is not one of the axes {}{}", where, axis, to_string(),
                 comma_list(mesh.names()), did_you_mean(axis, mesh.names()));
    }
    if (std::ranges::count(all, axis) > 1)
      fail_input("{}: the spec {} names {} twice", where, to_string(), axis);
  }
}

Region PartitionSpec::region_of(const Mesh& mesh, const Shape& shape, int rank) const {
  Region region;
  for (size_t d = 0; d < shape.size(); ++d)
    region.push_back({piece_of(shape[d], mesh.size_along(axes_of(d)), mesh.index_along(axes_of(d), rank))});
  return region;
}

PartitionSpec spec_of(const Placements& placements, const Mesh& mesh, size_t dimensions) {
  if (placements.size() != mesh.names().size())
    fail_input("a mesh of {} axes needs as many placements, not {}", mesh.names().size(), placements.size());
  PartitionSpec spec{std::vector<AxisNames>(dimensions)};
  const auto count = static_cast<int64_t>(dimensions);
  for (size_t axis = 0; axis < placements.size(); ++axis) {
    const Shard* shard = std::get_if<Shard>(&placements[axis]);
    if (shard == nullptr) continue;
    if (shard->dimension < -count || shard->dimension >= count)
      fail_input("Shard({}) does not fit a tensor of {} dimensions", shard->dimension, count);
    spec.dimensions[(shard->dimension + count) % count].push_back(mesh.names()[axis]);
  }
  return spec;
}

}  // namespace shoal
