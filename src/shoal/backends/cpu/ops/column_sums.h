// Sums over rows that come out the same on any number of threads.
#pragma once

#include "shoal/backends/cpu/device.h"

namespace shoal::cpu {

// Calls add_row(row, sums) for every row on all threads, then adds all the `sums` (f32, total.size() wide)
// to `total`. Without a total, `sums` is null.
template <class AddRow>
void sum_over_rows(Device& device, int64_t rows, const Tensor& total, const AddRow& add_row) {
  constexpr int64_t kMostParts = 128;
  constexpr int64_t kLeastRows = 32;
  const int64_t part_rows = std::max(ceil_div(rows, kMostParts), kLeastRows);
  const int64_t parts = ceil_div(rows, part_rows);
  const int64_t width = total ? total.size() : 0;
  const Tensor partial = total ? device.empty(DType::f32, {parts, width}) : Tensor{};
  device.team().run(parts, [&](int64_t part, int) {
    const Floats sums = matrix(partial).at(part);
    set_zero(sums, width);
    for (int64_t row = part * part_rows; row < std::min(rows, (part + 1) * part_rows); ++row)
      add_row(row, sums);
  });
  device.for_each_piece(width, parts, [&](int64_t first, int64_t count) {
    const Floats out = floats(total) + first;
    for (int64_t part = 0; part < parts; ++part) {
      device.kernels().scale_add(1, matrix(partial).at(part, first), out, out, count);
    }
  });
}

// A bias's gradient: total += the sum of the first `rows` rows of dy.
inline void add_column_sums(Device& device, const Matrix& dy, int64_t rows, const Tensor& total) {
  const int64_t width = total.size();
  sum_over_rows(device, rows, total, [&](int64_t row, Floats sums) {
    device.kernels().scale_add(1, dy.at(row), sums, sums, width);
  });
}

}  // namespace shoal::cpu
