// What a plan is made for, besides its recipe.
#pragma once

#include "shoal/base/files.h"

namespace shoal {

struct PlanOptions {
  Path topology;           // other machines to plan for; empty for this one
  bool calibrate = false;  // measure this one again
  bool compile = false;    // for XLA's devices: ask the compiler
  Path emit;               // and a folder for the StableHLO
};

}  // namespace shoal
