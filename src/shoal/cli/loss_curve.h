// A run's losses, drawn with text.
#pragma once

#include <string>

#include "shoal/cli/terminal.h"
#include "shoal/train/metrics.h"

namespace shoal {

// Whole lines that fit the stream, or "" for fewer than two finite losses.
std::string loss_curve(const Metrics& metrics, const Stream& stream);

}  // namespace shoal
