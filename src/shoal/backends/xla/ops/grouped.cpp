#include "shoal/backends/xla/ops/grouped.h"

#include <algorithm>
#include <bit>

#include "shoal/backends/xla/ops/dispatch.h"

namespace shoal::xla {
namespace {

struct RowTiles {
  Value groups;  // [tiles]
  Value rows;    // [tiles, rows of a tile], or -1
};

// result = visit(tiles, result), for a batch of tiles at a time.
Value over_tiles(const Lowering& l, Value offsets, int64_t rows, int64_t matrix_size, Value start,
                 const std::function<Value(const RowTiles&, Value)>& visit) {
  const int64_t groups = offsets.size() - 1;
  // A group wastes half a tile on average, and each tile reads its matrix anew.
  const int64_t usual_rows = pieces_in(rows, l.mesh()[Axis::expert]);
  const auto typical = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(usual_rows / groups)));
  const int64_t tile = usual_rows <= groups ? 1 : std::min(rows, std::clamp<int64_t>(typical / 2, 8, 1024));
  const auto tiles_for = [&](int64_t count) {
    return std::min(count, groups + (count - std::min(count, groups)) / tile);
  };
  // An accelerator needs large products; a CPU loses by copying more matrices than its cache holds.
  const int64_t budget = l.is_accelerator() ? 1 << 26 : 1 << 12;
  const int64_t batch = std::clamp<int64_t>(budget / matrix_size, 1, tiles_for(usual_rows));

  const Value firsts = slice(offsets, 0, 0, groups);
  const Value ends = slice(offsets, 0, 1, groups);
  const Value counts = (ends - firsts + (tile - 1)) / tile;
  const Value tile_ends = running(Fold::sum, counts);
  const Value rounds = (reduce_all(Fold::sum, counts) + (batch - 1)) / batch;
  return repeat(rounds, pieces_in(tiles_for(rows), batch), {start}, [&](Value round, const Values& so_far) {
    const Value index = round * batch + iota(round.builder(), {batch});
    const Value group = smaller(flat(sum(to(tile_ends <= column(index), Type::i32))), groups - 1);
    const Value first = take(firsts, group) + (index - take(tile_ends - counts, group)) * tile;
    const Value row = column(first) + iota(round.builder(), {tile});
    return Values{visit({group, where(row < column(take(ends, group)), row, -1)}, so_far[0])};
  })[0];
}

}  // namespace

Value grouped_product(Lowering& l, Value offsets, Value x, const MatrixStack& stack, const MatrixAxes& axes,
                      int summed, Type result) {
  const Body multiply = [&](const Values& in) {
    const int64_t rows = in[1].dim(0);
    const int64_t width = stack.dims[1 - summed] / l.mesh().ways(axes[1 - summed]);
    const auto visit = [&](const RowTiles& tiles, Value so_far) {
      const Value matrices = take(in[2], tiles.groups);
      return put(so_far, tiles.rows,
                 einsum(summed == 0 ? "nta,nab->ntb" : "ntb,nab->nta", take(in[1], tiles.rows),
                        stack.widened ? stack.widened(matrices) : matrices, result));
    };
    const Value y =
        over_tiles(l, in[0], rows, width * in[1].dim(1), full(l, result, {rows, width}, 0), visit);
    return Values{l.all_reduce(Fold::sum, y, axes[summed])};
  };
  return l.per_device({{offsets, own_rows()},
                       {x, {token_axes(), axes[summed]}},
                       {stack.stored, {{Axis::expert}, axes[0], axes[1]}}},
                      {{token_axes(), axes[1 - summed]}}, multiply)[0];
}

Value grouped_outer(Lowering& l, Value offsets, Value left, Value right, const MatrixAxes& axes,
                    const Spec& summed) {
  const Body multiply = [&](const Values& in) {
    const Value zeros = full(l, Type::f32, {in[0].size() - 1, in[1].dim(1), in[2].dim(1)}, 0);
    const auto visit = [&](const RowTiles& tiles, Value so_far) {
      return put_sums(so_far, tiles.groups,
                      einsum("nta,ntb->nab", take_or(in[1], tiles.rows), take_or(in[2], tiles.rows)));
    };
    const Value sums = over_tiles(l, in[0], in[1].dim(0), in[1].dim(1) * in[2].dim(1), zeros, visit);
    return Values{l.sum_gradient(sums, {Axis::data, Axis::fsdp, Axis::seq}, summed, left.type())};
  };
  return l.per_device(
      {{offsets, own_rows()}, {left, {token_axes(), axes[0]}}, {right, {token_axes(), axes[1]}}}, {summed},
      multiply)[0];
}

}  // namespace shoal::xla
