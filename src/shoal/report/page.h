// The HTML page that compares runs.
#pragma once

#include <span>
#include <string>
#include <utility>
#include <vector>

#include "shoal/train/metrics.h"

namespace shoal {

struct ReportedRun {
  std::string name;
  bool finished = false;
  Metrics metrics;
  std::vector<std::pair<std::string, std::string>> settings;  // key and value; "" is not set
};

// The page has no script and loads nothing. Its size does not grow with the number of steps.
std::string report_page(std::span<const ReportedRun> runs);

}  // namespace shoal
