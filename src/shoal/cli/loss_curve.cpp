#include "shoal/cli/loss_curve.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "shoal/report/series.h"

namespace shoal {
namespace {

constexpr int kCurveRows = 9;
constexpr int kMostCurveColumns = 64;
constexpr int kCurveLabelWidth = 8;

// Each character is a Braille cell of 2 x 4 dots. Coordinates run from 0 to 1, from the top left.
class DotCanvas {
 public:
  explicit DotCanvas(int columns) : columns_(columns), cells_(static_cast<size_t>(columns) * kCurveRows) {}

  void line(CurvePoint from, CurvePoint to) {
    constexpr std::array<std::array<unsigned, 2>, 4> kDotBits = {{{1, 8}, {2, 16}, {4, 32}, {64, 128}}};
    const int samples = 4 * columns_;
    for (int i = 0; i <= samples; ++i) {
      const double share = static_cast<double>(i) / samples;
      const int x = dot(std::lerp(from.step, to.step, share), 2 * columns_);
      const int y = dot(std::lerp(from.value, to.value, share), 4 * kCurveRows);
      cells_[y / 4 * columns_ + x / 2] |= kDotBits[y % 4][x % 2];
    }
  }

  void mark(CurvePoint at) {
    cells_[dot(at.value, 4 * kCurveRows) / 4 * columns_ + dot(at.step, 2 * columns_) / 2] = kMarked;
  }

  std::string row(int index, const Stream& stream) const {
    std::string text;
    for (int column = 0; column < columns_; ++column) {
      const unsigned cell = cells_[index * columns_ + column];
      if (cell == 0 || cell == kMarked) {
        text += cell == 0 ? " " : stream.styled(Style::yellow, "o");
        continue;
      }
      // U+2800 + cell, in UTF-8.
      const std::string dots = {'\xe2', static_cast<char>(0xa0 | cell >> 6),
                                static_cast<char>(0x80 | (cell & 63))};
      text += stream.styled(Style::cyan, dots);
    }
    return text.erase(text.find_last_not_of(' ') + 1);
  }

 private:
  static constexpr unsigned kMarked = 256;

  static int dot(double coordinate, int dots) {
    return static_cast<int>(std::lround(std::fmin(std::fmax(coordinate, 0), 1) * (dots - 1)));
  }

  int columns_;
  std::vector<unsigned> cells_;
};

}  // namespace

std::string loss_curve(const Metrics& metrics, const Stream& stream) {
  // GRPO's loss stays near 0 however well it goes.
  const std::vector<CurvePoint> rewards = figure_curve(metrics, "reward");
  const std::vector<CurvePoint> losses = rewards.empty() ? step_curve(metrics, &StepRecord::loss) : rewards;
  if (losses.size() < 2) return "";
  const int columns = std::clamp(stream.columns() - kCurveLabelWidth - 3, 20, kMostCurveColumns);
  const std::vector<CurveBucket> means = thinned(losses, columns);
  const std::vector<CurvePoint> valid = validation_curve(metrics, rewards.empty() ? "loss" : "reward");

  double low = std::ranges::min(means, {}, &CurveBucket::mean).mean;
  double high = std::ranges::max(means, {}, &CurveBucket::mean).mean;
  for (const CurvePoint& point : valid) {
    low = std::min(low, point.value);
    high = std::max(high, point.value);
  }
  const double first = losses.front().step;
  const double last = losses.back().step;
  const auto placed = [&](double step, double value) {
    return CurvePoint{(step - first) / (last - first), high > low ? (high - value) / (high - low) : 0.5};
  };

  DotCanvas canvas(columns);
  for (size_t i = 1; i < means.size(); ++i) {
    canvas.line(placed(means[i - 1].step, means[i - 1].mean), placed(means[i].step, means[i].mean));
  }
  for (const CurvePoint& point : valid) canvas.mark(placed(point.step, point.value));

  std::string text = fmt::format("{:>{}}", rewards.empty() ? "loss" : "reward", kCurveLabelWidth);
  text += valid.empty() ? "\n" : fmt::format("   ({} is validation)\n", stream.styled(Style::yellow, "o"));
  for (int row = 0; row < kCurveRows; ++row) {
    const double value = std::lerp(high, low, static_cast<double>(row) / (kCurveRows - 1));
    const bool labelled = row % 4 == 0;
    text += fmt::format("{:>{}} {}{}\n", labelled ? fmt::format("{:#.3g}", value) : "", kCurveLabelWidth,
                        labelled ? "┤" : "│", canvas.row(row, stream));
  }
  return text + fmt::format("{0:{1}} └{0:─<{2}}\n{0:{1}}  step {3:<8.0f}{4:>{5}.0f}\n", "", kCurveLabelWidth,
                            columns, first, last, columns - 13);
}

}  // namespace shoal
