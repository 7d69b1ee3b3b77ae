// A line chart as inline SVG.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "shoal/report/series.h"

namespace shoal {

struct Chart {
  std::string_view title;  // both are written into the page as they are
  std::string_view note;
  std::vector<std::vector<CurvePoint>> curves;  // curve i gets the CSS class "r<i>"
  bool logarithmic = false;
  bool from_zero = false;
};

// A <figure>, or "" when no curve has a point. A long curve is a line of means in a band of extremes.
std::string chart_figure(const Chart& chart);

}  // namespace shoal
