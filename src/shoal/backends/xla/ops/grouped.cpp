#include "shoal/backends/xla/ops/grouped.h"

#include <algorithm>
#include <bit>

#include "shoal/backends/xla/ops/dispatch.h"

namespace shoal::xla {
namespace {

struct RowTile {
  Value group, first;  // scalars
  int64_t rows;
  Value is_own;  // [rows, 1]: whether the row is the group's, and no earlier tile's

  Value of(Value x) const { return slice_at(x, 0, first, rows); }
};

// result = visit(tile, result), for each tile of each group.
Value over_tiles(const MeshBuilder& builder, Value offsets, int64_t rows, Value start,
                 const std::function<Value(const RowTile&, Value)>& visit) {
  const int64_t groups = offsets.size() - 1;
  // A group wastes half a tile on average, and each tile reads its matrix anew.
  const auto typical = static_cast<uint64_t>(rows / (groups * builder.mesh()[Axis::expert]));
  const int64_t tile = std::min(rows, std::clamp<int64_t>(std::bit_ceil(typical) / 2, 8, 1024));
  const Value ends = slice(offsets, 0, 1, groups);
  const Value total = reshape(slice(offsets, 0, groups, 1), {});
  const Body step = [&](const Values& state) {
    const Value row = state[0];
    const Value group = reduce_all(Fold::sum, to(ends <= row, Type::i32));
    const Value end = smaller(row + tile, reshape(slice_at(ends, 0, group, 1), {}));
    const Value first = smaller(row, rows - tile);
    const Value index = first + iota(row.builder(), {tile, 1});
    return Values{end, visit({group, first, tile, (index >= row) & (index < end)}, state[1])};
  };
  return loop(
      {reshape(slice(offsets, 0, 0, 1), {}), start}, [&](const Values& state) { return state[0] < total; },
      step)[1];
}

}  // namespace

Value grouped_product(MeshBuilder& builder, Value offsets, Value x, Value stack, const MatrixAxes& axes,
                      int summed, Type result) {
  const Body multiply = [&](const Values& in) {
    const Value matrices = in[2];
    const int64_t rows = in[1].dim(0);
    const Value zeros = full(builder, result, {rows, matrices.dim(2 - summed)}, 0);
    const Value y = over_tiles(builder, in[0], rows, zeros, [&](const RowTile& tile, Value so_far) {
      const Value matrix = reshape(slice_at(matrices, 0, tile.group, 1), {matrices.dim(1), matrices.dim(2)});
      const Value product = einsum(summed == 0 ? "ta,ab->tb" : "tb,ab->ta", tile.of(in[1]), matrix, result);
      return replace_at(so_far, 0, tile.first, where(tile.is_own, product, tile.of(so_far)));
    });
    return Values{builder.all_reduce(Fold::sum, y, axes[summed])};
  };
  return builder.per_device(
      {{offsets, own_rows()}, {x, {token_axes(), axes[summed]}}, {stack, {{Axis::expert}, axes[0], axes[1]}}},
      {{token_axes(), axes[1 - summed]}}, multiply)[0];
}

Value grouped_outer(MeshBuilder& builder, Value offsets, Value left, Value right, const MatrixAxes& axes,
                    const Spec& summed) {
  const Body multiply = [&](const Values& in) {
    const Value zeros = full(builder, Type::f32, {in[0].size() - 1, in[1].dim(1), in[2].dim(1)}, 0);
    const Value sums =
        over_tiles(builder, in[0], in[1].dim(0), zeros, [&](const RowTile& tile, Value so_far) {
          const Value product = einsum("ta,tb->ab", where(tile.is_own, tile.of(in[1]), 0),
                                       where(tile.is_own, tile.of(in[2]), 0));
          return replace_at(so_far, 0, tile.group, slice_at(so_far, 0, tile.group, 1) + product);
        });
    return Values{builder.sum_gradient(sums, {Axis::data, Axis::fsdp, Axis::seq}, summed)};
  };
  return builder.per_device(
      {{offsets, own_rows()}, {left, {token_axes(), axes[0]}}, {right, {token_axes(), axes[1]}}}, {summed},
      multiply)[0];
}

}  // namespace shoal::xla
