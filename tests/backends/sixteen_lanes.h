#pragma once

#include "shoal/backends/cpu/kernels.h"

namespace shoal::test {

extern const cpu::Kernels kSixteenLanes;
extern const cpu::Kernels kSixteenLanesInPairs;
extern const cpu::Kernels kSixteenLanesInTiles;

}  // namespace shoal::test
