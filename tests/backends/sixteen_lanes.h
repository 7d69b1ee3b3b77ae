#pragma once

#include "shoal/backends/cpu/kernels.h"

namespace shoal::test {

extern const cpu::Kernels kSixteenLanes;
extern const cpu::Kernels kSixteenLanesInPairs;

}  // namespace shoal::test
