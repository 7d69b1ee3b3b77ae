// The error in a layer's outputs is |(w - q) L|^2, weighed by D. Since L is triangular, element j of that
// product has only q[j] and later ones in it, so from the last back, each q can be chosen to cancel what is
// there.
#include "shoal/backends/cpu/block_rounding.h"

#include <atomic>
#include <cmath>
#include <numeric>

#include "shoal/backends/cpu/device.h"
#include "shoal/base/hash.h"
#include "shoal/tensor/block_fitting.h"
#include "shoal/tensor/host_matrix.h"

namespace shoal {
namespace {

using cpu::f32_at;

// Columns that are worked through one by one, between products.
constexpr int64_t kPanel = 128;
constexpr int64_t kSlabRows = 512;

cpu::Matrix matrix_at(const float* values, int64_t stride) { return {f32_at(values), stride, 1}; }

// Cholesky's, in place below the diagonal. No square on the diagonal is let fall below `floor`.
void factorize(cpu::Device& device, float* a, int64_t size, float floor) {
  const cpu::Matrix all = matrix_at(a, size);
  for (int64_t first = 0; first < size; first += kPanel) {
    const int64_t end = std::min(first + kPanel, size);
    const cpu::Matrix panel = all.from(first, first);
    if (first > 0)
      device.multiply({size - first,
                       end - first,
                       {all.from(first), all.from(first).transposed(), first},
                       {},
                       -1,
                       panel,
                       panel});
    const auto solve = [&](int64_t row) {
      float* own = a + row * size;
      for (int64_t j = first; j < std::min(end, row + 1); ++j) {
        const float rest = own[j] - device.kernels().dot(f32_at(own + first), all.at(j, first), j - first);
        own[j] = j == row ? std::sqrt(std::max(rest, floor)) : rest / a[j * size + j];
      }
    };
    for (int64_t row = first; row < end; ++row) solve(row);
    device.for_each_row(size - end, kPanel * kPanel / 8, [&](int64_t row) { solve(end + row); });
  }
}

// In steps.
float dither(std::optional<uint64_t> seed, int64_t index) {
  return seed ? static_cast<float>(random_unit(*seed, index)) - 0.5F : 0;
}

bool round_at_random(const BlockFormat& format, const std::vector<float>& weights, uint64_t seed,
                     char* bytes) {
  const std::vector<float> importance(format.size, 1);
  BlockFields fields{};
  for (int64_t first = 0; first < std::ssize(weights); first += format.size, bytes += format.bytes) {
    if (!fit_block(format, &weights[first], importance.data(), fields)) return false;
    for (int run = 0; run < format.size / format.run; ++run) {
      const RunGrid grid(format, fields, run);
      for (int i = run * format.run; i < (run + 1) * format.run; ++i)
        fields.levels[i] = grid.level_of(weights[first + i] + grid.step * dither(seed, first + i));
    }
    write_block(format, fields, bytes);
  }
  return true;
}

// Some rows of a matrix, rounded together.
class FeedbackSlab {
 public:
  FeedbackSlab(cpu::Device& device, const BlockFormat& format, const InputFactor& factor,
               const HostTensor& rows, std::optional<uint64_t> seed)
      : device_(device),
        seed_(seed),
        format_(format),
        factor_(factor),
        rows_(rows.shape[0]),
        width_(rows.shape[1]),
        weights_(float_values(rows)),
        blocks_(weights_.size() / format.size),
        grids_(rows_),
        owed_(weights_.size()),
        errors_(rows_ * kPanel) {}

  bool write(char* bytes) {
    std::atomic<bool> fits = true;
    device_.team().run(rows_, [&](int64_t row, int) {
      if (!fit_grids(row)) fits = false;
    });
    if (!fits) return false;
    for (int64_t end = width_; end > 0; end -= kPanel) {
      const int64_t first = std::max<int64_t>(end - kPanel, 0);
      device_.team().run(rows_, [&](int64_t row, int) { choose_levels(row, first, end); });
      const cpu::Matrix owed = matrix_at(owed_.data(), width_);
      device_.multiply({rows_,
                        first,
                        {matrix_at(errors_.data(), kPanel),
                         matrix_at(factor_.lower.data(), width_).from(first), end - first},
                        {},
                        1,
                        owed,
                        owed});
    }
    for (size_t block = 0; block < blocks_.size(); ++block)
      write_block(format_, blocks_[block], bytes + block * format_.bytes);
    return true;
  }

 private:
  bool fit_grids(int64_t row) {
    for (int64_t column = 0; column < width_; column += format_.size) {
      BlockFields& fields = blocks_[(row * width_ + column) / format_.size];
      if (!fit_block(format_, &weights_[row * width_ + column], &factor_.importance[column], fields))
        return false;
      for (int run = 0; run < format_.size / format_.run; ++run)
        grids_[row].emplace_back(format_, fields, run);
    }
    return true;
  }

  void choose_levels(int64_t row, int64_t first, int64_t end) {
    float* owed = &owed_[row * width_];
    BlockFields* blocks = &blocks_[row * width_ / format_.size];
    for (int64_t j = end - 1; j >= first; --j) {
      const auto column = static_cast<int>(factor_.order[j]);
      const RunGrid& grid = grids_[row][column / format_.run];
      const float weight = weights_[row * width_ + column];
      const uint8_t level = blocks[column / format_.size].levels[column % format_.size] =
          grid.level_of(weight + owed[j] + grid.step * dither(seed_, row * width_ + column));
      const float error = errors_[row * kPanel + j - first] = weight - grid.weight_of(level);
      // In whole vectors: the excess falls on columns that are done.
      const int64_t count = std::min((j - first + 15) / 16 * 16, end - first);
      device_.kernels().scale_add(error, f32_at(&factor_.lower[j * width_ + first]), f32_at(owed + first),
                                  f32_at(owed + first), count);
    }
  }

  cpu::Device& device_;
  std::optional<uint64_t> seed_;
  const BlockFormat& format_;
  const InputFactor& factor_;
  int64_t rows_, width_;
  std::vector<float> weights_;
  std::vector<BlockFields> blocks_;
  std::vector<std::vector<RunGrid>> grids_;  // of each row's runs
  std::vector<float> owed_, errors_;         // in the factor's order
};

}  // namespace

BlockRounder::BlockRounder(int threads) : device_(std::make_shared<cpu::Device>(threads, CpuOptions())) {}

std::optional<InputFactor> BlockRounder::factor_of(const Tensor& products, int64_t rows,
                                                   const std::vector<int64_t>& columns) {
  cpu::Device& device = *device_;
  const int64_t size = products.rows();
  const std::span<const float> sums(cpu::data<float>(products), products.size());
  if (!std::ranges::all_of(sums, [](float value) { return std::isfinite(value); })) return std::nullopt;
  std::vector<int64_t> order(size);
  std::vector<float> lower(sums.size());
  std::vector<float> importance(size);
  const auto product = [&](int64_t i, int64_t j) {
    return columns.empty() ? sums[i * size + j] : sums[columns[i] * size + columns[j]];
  };
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int64_t i) { return product(i, i); });
  // Correlations seen in few rows are mostly chance. The median is what a few huge inputs do not move.
  const float typical = std::max(
      {product(order[size / 2], order[size / 2]), 1e-5F * product(order.back(), order.back()), 1e-20F});
  const float damping = 0.02F + 0.5F * static_cast<float>(size) / static_cast<float>(rows);
  device.for_each_row(size, size, [&](int64_t i) {
    for (int64_t j = 0; j <= i; ++j) lower[i * size + j] = product(order[i], order[j]) / typical;
    lower[i * size + i] += damping * (1 + 0.01F * lower[i * size + i]);
  });
  factorize(device, lower.data(), size, damping / 2);
  std::vector<float> roots(size);
  for (int64_t i = 0; i < size; ++i) {
    roots[i] = lower[i * size + i];
    importance[order[i]] = roots[i] * roots[i];
  }
  device.for_each_row(size, size, [&](int64_t i) {
    for (int64_t j = 0; j < size; ++j) lower[i * size + j] = j <= i ? lower[i * size + j] / roots[j] : 0;
  });
  return InputFactor{std::move(order), std::move(lower), std::move(importance)};
}

std::optional<HostTensor> BlockRounder::rounded(const HostTensor& matrix, DType type,
                                                const InputFactor* factor, std::optional<uint64_t> seed) {
  const int64_t rows = matrix.shape[0];
  const size_t row_bytes = byte_size_of(type, {matrix.shape[1]});
  const auto bytes = std::make_shared<std::string>(rows * row_bytes, '\0');
  std::atomic<bool> fits = true;
  for (int64_t first = 0; factor != nullptr && fits && first < rows; first += kSlabRows) {
    fits = FeedbackSlab(*device_, block_format(type), *factor,
                        rows_of(matrix, first, std::min(kSlabRows, rows - first)),
                        seed ? random_bits(*seed, first) : seed)
               .write(bytes->data() + first * row_bytes);
  }
  device_->for_each_row(factor != nullptr ? 0 : rows, matrix.shape[1], [&](int64_t row) {
    const std::vector<float> weights = float_values(row_of(matrix, row));
    char* to = bytes->data() + row * row_bytes;
    std::string nearest;
    if (!(seed ? round_at_random(block_format(type), weights, random_bits(*seed, row), to)
               : append_rounded(type, weights, nearest)))
      fits = false;
    nearest.copy(to, row_bytes);
  });
  return fits ? std::optional(HostTensor{type, matrix.shape, *bytes, bytes}) : std::nullopt;
}

bool BlockRounder::would_undo(const HostTensor& matrix, const HostTensor& before, DType type) {
  constexpr int64_t kSampledWeights = 1 << 16;
  std::vector<int64_t> rows;
  for (int64_t row = 0; row < matrix.shape[0];
       row += cpu::ceil_div(element_count(matrix.shape), kSampledWeights))
    rows.push_back(row);
  const HostTensor sample = picked_rows(matrix, rows);
  const HostTensor start = picked_rows(before, rows);
  const double change = squared_difference(sample, start);
  const std::optional<HostTensor> nearest = change > 0 ? rounded(sample, type, nullptr) : std::nullopt;
  if (!nearest) return false;
  const double error = squared_difference(*nearest, sample);
  // The product of the errors and the change, beside what chance would make it.
  const double undone = (error + change - squared_difference(*nearest, start)) / 2;
  const double chance = std::sqrt(error * change / static_cast<double>(element_count(sample.shape)));
  return undone > std::max(0.1 * change, 6 * chance);
}

double BlockRounder::squared_difference(const HostTensor& one, const HostTensor& other) {
  std::vector<double> sums(one.shape[0]);
  device_->for_each_row(one.shape[0], one.shape[1], [&](int64_t row) {
    std::vector<float> values = float_values(row_of(one, row));
    std::ranges::transform(values, float_values(row_of(other, row)), values.begin(), std::minus());
    sums[row] = device_->kernels().dot(f32_at(values.data()), f32_at(values.data()), std::ssize(values));
  });
  return std::reduce(sums.begin(), sums.end());
}

}  // namespace shoal
