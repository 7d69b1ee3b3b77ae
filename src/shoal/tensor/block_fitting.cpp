#include "shoal/tensor/block_fitting.h"

#include <array>
#include <cmath>

#include "shoal/tensor/shape.h"

namespace shoal {
namespace {

constexpr float kF16Overflow = 65520;  // the least that rounds to infinity

// With its sign; the first of equals.
float farthest_from_zero(std::span<const float> values) {
  float farthest = 0;
  for (const float value : values) {
    if (std::fabs(value) > std::fabs(farthest)) farthest = value;
  }
  return farthest;
}

// Returns the value as it is stored.
float put_half(float value, uint8_t* field) {
  convert_elements(&value, DType::f32, field, DType::f16, 1);
  convert_elements(field, DType::f16, &value, DType::f32, 1);
  return value;
}

float get_half(const uint8_t* field) {
  float value = 0;
  convert_elements(field, DType::f16, &value, DType::f32, 1);
  return value;
}

// The farthest from zero gets level 0 at four bits, and is 127 steps away at eight.
bool round_as_llama_cpp(const BlockFormat& format, std::span<const float> values, BlockFields& fields) {
  const float farthest = farthest_from_zero(values);
  const float scale = format.bits == 8 ? std::fabs(farthest) / 127 : farthest / -8;
  put_half(scale, fields.scale);
  // A scale too small to invert is 0 in f16 anyway.
  const float inverse = std::isnormal(scale) ? 1 / scale : 0;
  for (size_t i = 0; i < values.size(); ++i) {
    fields.levels[i] = format.bits == 8 ? std::lround(values[i] * inverse) + 128
                                        : std::min(15, static_cast<int>(values[i] * inverse + 8.5F));
  }
  return std::fabs(scale) < kF16Overflow;
}

// Rounds one run's weights to trial grids.
class RunFitter {
 public:
  struct Line {
    float step = 0;
    float offset = 0;  // weight = step * (level - zero) - offset
  };

  RunFitter(const BlockFormat& format, const float* weights, const float* importance)
      : format_(&format), weights_(weights), importance_(importance) {}

  // The error on that grid, less a constant.
  float error_on(Line line) const { return error_of(sums_on(line), line); }

  // Tries grids that clip the extremes a little or leave room past them, each moved to fit the levels it
  // gives.
  Line best() const {
    const std::span<const float> run(weights_, format_->run);
    const auto [least, most] = std::ranges::minmax(run);
    const float lowest =
        run_scales(*format_) > 0 ? std::min(least, 0.0F) : least;  // those formats only subtract
    const auto top = static_cast<float>((1 << format_->bits) - 1);
    const float farthest = farthest_from_zero(run);
    Line best;
    float best_error = INFINITY;
    for (int trial = -6; trial <= 8; ++trial) {
      const float extra = 0.15F * static_cast<float>(trial);
      const float step = (most - lowest) / (top + extra);
      Line line = format_->has_minimum ? Line{step, -lowest - step * extra / 2}
                                       : Line{farthest / -(static_cast<float>(format_->zero) + extra)};
      const Sums sums = sums_on(line);
      line = fitted(sums, line);
      if (const float error = error_of(sums, line); error < best_error)
        std::tie(best, best_error) = std::pair(line, error);
    }
    for (int round = 0; round < 3; ++round) best = fitted(sums_on(best), best);
    return best;
  }

 private:
  // Weighted, of 1, the level l less its zero, and the weight w.
  struct Sums {
    double one, l, ll, w, lw;
  };

  Sums sums_on(Line line) const {
    using Four [[gnu::vector_size(16)]] = float;
    const float inverse = std::isnormal(line.step) ? 1 / line.step : 0;
    const Four low = Four{} - static_cast<float>(format_->zero);
    const Four high = low + static_cast<float>((1 << format_->bits) - 1);
    std::array<Four, 5> sums{};
    for (int i = 0; i < format_->run; i += 4) {
      const Four w = {weights_[i], weights_[i + 1], weights_[i + 2], weights_[i + 3]};
      const Four count = {importance_[i], importance_[i + 1], importance_[i + 2], importance_[i + 3]};
      Four l = (w + line.offset) * inverse;
      l = l < low ? low : l;
      l = (l > high ? high : l) + 0x1.8p23F - 0x1.8p23F;
      sums = {sums[0] + count, sums[1] + count * l, sums[2] + count * l * l, sums[3] + count * w,
              sums[4] + count * l * w};
    }
    const auto total = [&](size_t i) {
      return static_cast<double>(sums[i][0]) + sums[i][1] + sums[i][2] + sums[i][3];
    };
    return {total(0), total(1), total(2), total(3), total(4)};
  }

  static float error_of(const Sums& s, Line line) {
    const double step = line.step;
    const double offset = line.offset;
    return static_cast<float>(step * (step * s.ll - 2 * s.lw - 2 * offset * s.l) +
                              offset * (offset * s.one + 2 * s.w));
  }

  // Least squares.
  Line fitted(const Sums& s, Line line) const {
    const double spread = s.one * s.ll - s.l * s.l;
    if (format_->has_minimum && spread > 1e-6 * s.one * s.ll) {
      const Line free{static_cast<float>((s.one * s.lw - s.l * s.w) / spread),
                      static_cast<float>((s.l * s.lw - s.ll * s.w) / spread)};
      if (free.offset >= 0 || run_scales(*format_) == 0) return free;
      line.offset = 0;
    }
    if (s.ll > 0) line.step = static_cast<float>((s.lw + line.offset * s.l) / s.ll);
    return line;
  }

  const BlockFormat* format_;
  const float* weights_;
  const float* importance_;
};

// The multiples of the block's scale and minimum that do best, among those next to the run's own best.
void fit_run(const BlockFormat& format, const RunFitter& fitter, RunFitter::Line wanted, RunFitter::Line unit,
             int most, int run, BlockFields& fields) {
  const auto nearest = [](float value, float each) {
    return each == 0 ? 0 : static_cast<int>(std::lround(std::clamp(value / each, -256.0F, 256.0F)));
  };
  const int reach = format.has_minimum ? 1 : 0;
  float best = INFINITY;
  for (int i = -1; i <= 1; ++i) {
    for (int j = -reach; j <= reach; ++j) {
      const int scale = std::clamp(nearest(wanted.step, unit.step) + i, -format.scale_zero, most);
      const int minimum = std::clamp(nearest(wanted.offset, unit.offset) + j, 0, most);
      const float error =
          fitter.error_on({unit.step * static_cast<float>(scale), unit.offset * static_cast<float>(minimum)});
      if (!(error < best)) continue;
      best = error;
      fields.scales[run] = scale + format.scale_zero;
      fields.minimums[run] = minimum;
    }
  }
}

bool round_block(const BlockFormat& format, std::span<const float> values, BlockFields& fields) {
  if (format.gguf_type == block_format(DType::q4_0).gguf_type || format.bits == 8)
    return round_as_llama_cpp(format, values, fields);
  // As in llama.cpp, large weights count for more when nothing is known of the inputs.
  std::array<float, kMostBlockSize> importance{};
  float squares = 0;
  for (const float value : values) squares += value * value;
  const float typical = std::sqrt(squares / static_cast<float>(format.size));
  for (int i = 0; i < format.size; ++i) importance[i] = typical > 0 ? 1 + std::fabs(values[i]) / typical : 1;
  if (!fit_block(format, values.data(), importance.data(), fields)) return false;
  for (int run = 0; run < format.size / format.run; ++run) {
    const RunGrid grid(format, fields, run);
    for (int i = run * format.run; i < (run + 1) * format.run; ++i)
      fields.levels[i] = grid.level_of(values[i]);
  }
  return true;
}

}  // namespace

bool fit_block(const BlockFormat& format, const float* weights, const float* importance,
               BlockFields& fields) {
  if (!std::all_of(weights, weights + format.size, [](float value) { return std::isfinite(value); }))
    return false;
  const int runs = format.size / format.run;
  const auto fitter = [&](int64_t run) {
    return RunFitter(format, weights + run * format.run, importance + run * format.run);
  };
  std::array<RunFitter::Line, 16> lines;
  RunFitter::Line widest;
  for (int run = 0; run < runs; ++run) {
    lines[run] = fitter(run).best();
    if (std::fabs(lines[run].step) > std::fabs(widest.step)) widest.step = lines[run].step;
    widest.offset = std::max(widest.offset, lines[run].offset);
  }
  if (runs == 1)
    return std::isfinite(put_half(lines[0].step, fields.scale)) &&
           std::isfinite(put_half(-lines[0].offset, fields.minimum));
  // Signed scales reach furthest below zero. Unsigned ones have four bits beside levels of two, or else six.
  const int most = format.scale_zero > 0 ? format.scale_zero - 1 : format.bits == 2 ? 15 : 63;
  const auto reach = static_cast<float>(format.scale_zero > 0 ? -format.scale_zero : most);
  const RunFitter::Line unit{put_half(widest.step / reach, fields.scale),
                             put_half(widest.offset / static_cast<float>(most), fields.minimum)};
  if (!std::isfinite(unit.step) || !std::isfinite(unit.offset)) return false;
  for (int run = 0; run < runs; ++run) fit_run(format, fitter(run), lines[run], unit, most, run, fields);
  return true;
}

RunGrid::RunGrid(const BlockFormat& format, const BlockFields& fields, int run)
    : step(get_half(fields.scale)),
      offset(format.has_minimum ? -get_half(fields.minimum) : 0),
      top(static_cast<float>((1 << format.bits) - 1)) {
  if (run_scales(format) > 0) {
    step *= static_cast<float>(fields.scales[run] - format.scale_zero);
    offset *= -static_cast<float>(fields.minimums[run]);
  }
  offset += step * static_cast<float>(format.zero);
  inverse = std::isnormal(step) ? 1 / step : 0;
}

bool append_rounded(DType type, std::span<const float> values, std::string& bytes) {
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) return false;
  const size_t start = bytes.size();
  bytes.resize(start + byte_size_of(type, {std::ssize(values)}));
  char* out = bytes.data() + start;
  if (!has_blocks(type)) {
    convert_elements(values.data(), DType::f32, out, type, values.size());
    return type != DType::f16 || std::fabs(farthest_from_zero(values)) < kF16Overflow;
  }
  const BlockFormat& format = block_format(type);
  BlockFields fields{};
  for (size_t at = 0; at < values.size(); at += format.size, out += format.bytes) {
    if (!round_block(format, values.subspan(at, format.size), fields)) return false;
    write_block(format, fields, out);
  }
  return true;
}

}  // namespace shoal
