#include "shoal/report/chart.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace shoal {
namespace {

constexpr int kChartWidth = 560;
constexpr int kChartHeight = 280;
constexpr double kPlotLeft = 58;
constexpr double kPlotRight = kChartWidth - 18;
constexpr double kPlotTop = 10;
constexpr double kPlotBottom = kChartHeight - 28;
constexpr size_t kMostBuckets = 200;
constexpr size_t kMostDots = 30;

// Maps values to pixels, over a range that is widened to round numbers.
class ChartAxis {
 public:
  ChartAxis(double from_pixel, double to_pixel, bool logarithmic)
      : from_pixel_(from_pixel), to_pixel_(to_pixel), logarithmic_(logarithmic) {}

  void include(double value) {
    low_ = std::min(low_, scaled(value));
    high_ = std::max(high_, scaled(value));
  }

  void round_out(double least_interval) {
    if (high_ - low_ <= std::abs(high_) * 1e-4) {
      const double margin = high_ == 0 ? 1 : std::abs(high_) / 10;
      low_ = low_ == 0 ? 0 : low_ - margin;
      high_ += margin;
    }
    const double rough = std::max({(high_ - low_) / 6, least_interval, 1e-300});
    const double unit = std::pow(10, std::floor(std::log10(rough)));
    for (const double multiple : {10, 5, 2, 1}) {
      if (multiple * unit >= rough) interval_ = multiple * unit;
    }
    low_ = std::floor(low_ / interval_);
    high_ = std::max(low_ + 1, std::ceil(high_ / interval_ - 1e-9));
  }

  // These two need round_out().
  double pixel(double value) const {
    return from_pixel_ + (scaled(value) / interval_ - low_) / (high_ - low_) * (to_pixel_ - from_pixel_);
  }

  std::vector<double> ticks() const {
    std::vector<double> values;
    for (int i = 0; i <= high_ - low_; ++i) {
      const double value = (low_ + i) * interval_;
      values.push_back(logarithmic_ ? std::pow(10, value) : value);
    }
    return values;
  }

 private:
  double scaled(double value) const {
    return logarithmic_ ? std::log10(std::clamp(value, 1e-100, 1e100)) : std::clamp(value, -1e100, 1e100);
  }

  double from_pixel_;
  double to_pixel_;
  bool logarithmic_;
  double low_ = std::numeric_limits<double>::infinity();  // in intervals, once rounded
  double high_ = -std::numeric_limits<double>::infinity();
  double interval_ = 1;
};

std::string tick_label(double value) {
  const double size = std::abs(value);
  if (size >= 1e9 || (size > 0 && size < 1e-3)) return fmt::format("{:.2g}", value);
  if (size >= 1e6) return fmt::format("{:g}M", value / 1e6);
  if (size >= 1e4) return fmt::format("{:g}k", value / 1e3);
  return fmt::format("{:g}", value);
}

std::string grid_svg(const ChartAxis& x, const ChartAxis& y) {
  std::string svg;
  for (const double tick : y.ticks()) {
    svg += fmt::format(
        R"(<path class="grid" d="M{} {:.1f}H{}"/><text x="{}" y="{:.1f}" text-anchor="end">{}</text>)",
        kPlotLeft, y.pixel(tick), kPlotRight, kPlotLeft - 8, y.pixel(tick) + 4, tick_label(tick));
  }
  for (const double tick : x.ticks()) {
    svg += fmt::format(R"(<text x="{:.1f}" y="{}" text-anchor="middle">{}</text>)", x.pixel(tick),
                       kPlotBottom + 20, tick_label(tick));
  }
  return svg;
}

std::string curve_svg(const std::vector<CurveBucket>& buckets, const ChartAxis& x, const ChartAxis& y) {
  const auto at = [&](double step, double value) {
    return fmt::format("{:.1f},{:.1f} ", x.pixel(step), y.pixel(value));
  };
  std::string line;
  std::string band;
  std::string dots;
  for (const CurveBucket& bucket : buckets) {
    line += at(bucket.step, bucket.mean);
    band += at(bucket.step, bucket.high);
    if (buckets.size() > kMostDots) continue;
    dots +=
        fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3"><title>step {:.0f}: {:.5g}</title></circle>)",
                    x.pixel(bucket.step), y.pixel(bucket.mean), bucket.step, bucket.mean);
  }
  for (size_t i = buckets.size(); i-- > 0;) band += at(buckets[i].step, buckets[i].low);
  return fmt::format(R"(<polygon points="{}"/><polyline points="{}"/>{})", band, line, dots);
}

}  // namespace

std::string chart_figure(const Chart& chart) {
  if (std::ranges::all_of(chart.curves, [](const auto& curve) { return curve.empty(); })) return "";
  ChartAxis x(kPlotLeft, kPlotRight, false);
  ChartAxis y(kPlotBottom, kPlotTop, chart.logarithmic);
  x.include(0);
  if (chart.from_zero) y.include(0);
  for (const std::vector<CurvePoint>& curve : chart.curves) {
    for (const CurvePoint& point : curve) {
      x.include(point.step);
      y.include(point.value);
    }
  }
  x.round_out(1);
  y.round_out(chart.logarithmic ? 1 : 0);

  std::string svg = grid_svg(x, y);
  for (size_t i = 0; i < chart.curves.size(); ++i) {
    svg +=
        fmt::format("\n<g class=\"r{}\">{}</g>", i, curve_svg(thinned(chart.curves[i], kMostBuckets), x, y));
  }
  return fmt::format(
      "<figure><figcaption><b>{0}</b> {1}</figcaption>\n"
      "<svg viewBox=\"0 0 {2} {3}\" role=\"img\" aria-label=\"{0} by step\">{4}</svg></figure>\n",
      chart.title, chart.note, kChartWidth, kChartHeight, svg);
}

}  // namespace shoal
