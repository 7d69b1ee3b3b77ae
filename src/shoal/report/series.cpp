#include "shoal/report/series.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace shoal {

std::vector<CurvePoint> step_curve(const Metrics& metrics,
                                   const std::function<double(const StepRecord&)>& value) {
  std::vector<CurvePoint> points;
  for (const StepRecord& record : metrics.steps) {
    const double y = value(record);
    if (std::isfinite(y)) points.push_back({static_cast<double>(record.step), y});
  }
  return points;
}

std::vector<CurvePoint> figure_curve(const Metrics& metrics, const std::string& name) {
  return step_curve(metrics, [&](const StepRecord& record) {
    return record.figures.contains(name) ? record.figures.at(name) : NAN;
  });
}

std::vector<CurvePoint> validation_curve(const Metrics& metrics, const std::string& name) {
  std::vector<CurvePoint> points;
  for (const ValidationRecord& record : metrics.validations) {
    double value = record.figures.contains(name) ? record.figures.at(name) : NAN;
    if (name == "loss") value = record.valid_loss;
    if (name == "score") value = record.valid_score.value_or(NAN);
    if (std::isfinite(value)) points.push_back({static_cast<double>(record.step), value});
  }
  return points;
}

std::vector<CurveBucket> thinned(std::span<const CurvePoint> points, size_t most) {
  std::vector<CurveBucket> buckets(std::min(most, points.size()));
  for (size_t i = 0; i < buckets.size(); ++i) {
    const size_t begin = i * points.size() / buckets.size();
    const size_t count = (i + 1) * points.size() / buckets.size() - begin;
    CurveBucket& bucket = buckets[i];
    bucket.low = bucket.high = points[begin].value;
    for (const CurvePoint& point : points.subspan(begin, count)) {
      bucket.step += point.step / static_cast<double>(count);
      bucket.mean += point.value / static_cast<double>(count);
      bucket.low = std::min(bucket.low, point.value);
      bucket.high = std::max(bucket.high, point.value);
    }
  }
  return buckets;
}

std::string human_duration(double seconds) {
  if (std::isnan(seconds) || seconds < 0 || seconds >= 1e12) return "?";
  const int64_t whole = std::llround(seconds);
  if (whole < 60) return fmt::format("{}s", whole);
  if (whole < 3600) return fmt::format("{}m {:02}s", whole / 60, whole % 60);
  if (whole < 86400) return fmt::format("{}h {:02}m", whole / 3600, whole / 60 % 60);
  return fmt::format("{}d {:02}h", whole / 86400, whole / 3600 % 24);
}

std::string with_commas(int64_t number) {
  std::string text = std::to_string(number);
  const size_t sign = number < 0 ? 1 : 0;
  for (size_t end = text.size(); end > sign + 3; end -= 3) text.insert(end - 3, ",");
  return text;
}

}  // namespace shoal
