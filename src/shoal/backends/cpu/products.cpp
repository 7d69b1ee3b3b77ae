// Dividing a matrix product among threads and into the blocks that the kernels take.
#include <limits>

#include "shoal/backends/cpu/device.h"

namespace shoal::cpu {
namespace {

// Multiply-adds that are not worth waking another thread for.
constexpr int64_t kLeastSharedWork = 1 << 15;

struct Tiling {
  int64_t rows;
  int64_t columns;
};

int64_t part_of(int64_t size, int64_t parts, int64_t multiple) {
  return ceil_div(ceil_div(size, parts), multiple) * multiple;
}

// The tiling whose busiest thread finishes first.
Tiling best_tiling(const Product& product, const Kernels& kernels, int64_t threads) {
  const int64_t least_down = ceil_div(product.rows, kMaxProductRows);
  const int64_t least_across = ceil_div(product.columns, kernels.block_columns);
  Tiling best{};
  int64_t best_time = std::numeric_limits<int64_t>::max();
  for (int64_t down = least_down; down < least_down + threads; ++down) {
    for (int64_t across = least_across; across < least_across + ceil_div(threads, down) + 1; ++across) {
      const Tiling tiling{part_of(product.rows, down, kernels.tile_rows),
                          part_of(product.columns, across, kernels.tile_columns)};
      const int64_t tasks = ceil_div(product.rows, tiling.rows) * ceil_div(product.columns, tiling.columns);
      const int64_t time =
          ceil_div(tasks, threads) * (tiling.rows + kPackingInRows) * (tiling.columns + kReadingInColumns);
      if (time < best_time) {
        best = tiling;
        best_time = time;
      }
    }
  }
  return best;
}

int64_t tile_count(const Product& product, Tiling tiling) {
  return ceil_div(product.rows, tiling.rows) * ceil_div(product.columns, tiling.columns);
}

Product tile_of(const Product& product, Tiling tiling, int64_t index) {
  const int64_t across = ceil_div(product.columns, tiling.columns);
  const int64_t row = index / across * tiling.rows;
  const int64_t column = index % across * tiling.columns;
  return {std::min(tiling.rows, product.rows - row),
          std::min(tiling.columns, product.columns - column),
          product.term.part(row, column, 0, product.term.depth),
          product.extra.part(row, column, 0, product.extra.depth),
          product.scale,
          product.start.from(row, column),
          product.out.from(row, column)};
}

bool is_better_unpacked(const Product& product) {
  const auto is_contiguous = [](const Term& term) {
    return term.depth == 0 || (term.a.column_stride == 1 && term.b.row_stride == 1);
  };
  return product.rows <= kPackingInRows && product.term.quantized.matrix == nullptr &&
         is_contiguous(product.term) && is_contiguous(product.extra);
}

}  // namespace

void Device::multiply(const Product& product) {
  if (product.rows == 0) return;
  if (product.rows * product.columns * product.term.depth < kLeastSharedWork) {
    team_.run(1, [&](int64_t, int thread) { multiply(product, thread); });
  } else if (is_better_unpacked(product)) {
    const Tiling tiling{product.rows, part_of(product.columns, 2L * team_.size(), 16)};
    team_.run(tile_count(product, tiling),
              [&](int64_t index, int) { kernels_.multiply_unpacked(tile_of(product, tiling, index)); });
  } else {
    const Tiling tiling = best_tiling(product, kernels_, team_.size());
    team_.run(tile_count(product, tiling), [&](int64_t index, int thread) {
      multiply_in_blocks(tile_of(product, tiling, index), thread);
    });
  }
}

void Device::multiply(const Product& product, int thread) {
  if (is_better_unpacked(product)) {
    kernels_.multiply_unpacked(product);
  } else {
    multiply_in_blocks(product, thread);
  }
}

void Device::multiply_in_blocks(const Product& product, int thread) {
  const Tiling tiling{kMaxProductRows, kernels_.block_columns};
  void* scratch = data<char>(product_scratch_) + thread * kProductScratchBytes;
  for (int64_t index = 0; index < tile_count(product, tiling); ++index) {
    kernels_.multiply(tile_of(product, tiling, index), scratch);
  }
}

}  // namespace shoal::cpu
