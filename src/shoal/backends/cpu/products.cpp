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

// What a kernel takes, and what its packing and reading are worth in rows and columns.
struct KernelSizes {
  Tiling tile;
  int64_t most_columns;
  Tiling overhead;
};

KernelSizes sizes_of(const Kernels& kernels, bool is_narrowed) {
  // A task's output should last in the third cache from one pass along the depth to the next.
  constexpr int64_t kNarrowedColumns = 1536;
  constexpr int64_t kNarrowingInLines = 32;
  if (is_narrowed) {
    return {{kernels.int16_tile_rows, kernels.int16_tile_columns},
            kNarrowedColumns,
            {kNarrowingInLines, kNarrowingInLines}};
  }
  return {
      {kernels.tile_rows, kernels.tile_columns}, kernels.block_columns, {kPackingInRows, kReadingInColumns}};
}

// The tiling whose busiest thread finishes first.
Tiling best_tiling(const Product& product, const KernelSizes& sizes, int64_t threads) {
  const int64_t least_down = ceil_div(product.rows, kMaxProductRows / sizes.tile.rows * sizes.tile.rows);
  const int64_t least_across = ceil_div(product.columns, sizes.most_columns);
  Tiling best{};
  int64_t best_time = std::numeric_limits<int64_t>::max();
  for (int64_t down = least_down; down < least_down + threads; ++down) {
    for (int64_t across = least_across; across < least_across + ceil_div(threads, down) + 1; ++across) {
      const Tiling tiling{part_of(product.rows, down, sizes.tile.rows),
                          part_of(product.columns, across, sizes.tile.columns)};
      const int64_t tasks = ceil_div(product.rows, tiling.rows) * ceil_div(product.columns, tiling.columns);
      const int64_t time = ceil_div(tasks, threads) * (tiling.rows + sizes.overhead.rows) *
                           (tiling.columns + sizes.overhead.columns);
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

bool is_better_narrowed(const Product& product) {
  return product.may_narrow && !product.out.origin.bf16 && product.term.quantized.matrix == nullptr &&
         std::min({product.rows, product.columns, product.term.depth}) >= kLeastNarrowedSize;
}

// In multiply-adds, with what packing and reading are worth.
int64_t effort_of(const Product& product) {
  return (product.rows + kPackingInRows) * (product.columns + kReadingInColumns) *
         (product.term.depth + product.extra.depth);
}

struct ProductTask {
  Product product;
  bool is_unpacked;
  bool is_narrowed;
};

void add_tasks(const Product& product, const Kernels& kernels, bool narrows, int64_t threads,
               std::vector<ProductTask>& tasks) {
  const bool is_unpacked = is_better_unpacked(product);
  const bool is_narrowed = narrows && is_better_narrowed(product);
  const Tiling tiling = is_unpacked ? Tiling{product.rows, part_of(product.columns, 2 * threads, 16)}
                                    : best_tiling(product, sizes_of(kernels, is_narrowed), threads);
  for (int64_t index = 0; index < tile_count(product, tiling); ++index)
    tasks.push_back({tile_of(product, tiling, index), is_unpacked, is_narrowed});
}

}  // namespace

void Device::multiply(std::span<const Product> products) {
  int64_t total = 0;
  int64_t multiply_adds = 0;
  for (const Product& product : products) {
    total += effort_of(product);
    multiply_adds += product.rows * product.columns * product.term.depth;
  }
  // Each product is cut for twice its share of the threads, which leaves tasks to even out the end.
  const int64_t threads = team_.size();
  std::vector<ProductTask> tasks;
  for (const Product& product : products) {
    if (product.rows == 0 || product.columns == 0) continue;
    add_tasks(product, kernels_, narrows_products_,
              std::min(threads, ceil_div(2 * threads * effort_of(product), total)), tasks);
  }
  if (products.size() > 1)
    std::ranges::stable_sort(tasks, std::greater(),
                             [](const ProductTask& task) { return effort_of(task.product); });
  const int64_t together = multiply_adds < kLeastSharedWork ? std::max<int64_t>(std::ssize(tasks), 1) : 1;
  team_.run(std::ssize(tasks) / together, [&](int64_t index, int thread) {
    for (const ProductTask& task : std::span(tasks).subspan(index * together, together)) {
      char* scratch = data<char>(product_scratch_) + thread * kProductScratchBytes;
      if (task.is_unpacked) {
        kernels_.multiply_unpacked(task.product);
      } else if (task.is_narrowed) {
        kernels_.multiply_int16(task.product, scratch);
      } else {
        const Product* next = index + threads < std::ssize(tasks) ? &tasks[index + threads].product : nullptr;
        kernels_.multiply(task.product, next, scratch);
      }
    }
  });
}

}  // namespace shoal::cpu
