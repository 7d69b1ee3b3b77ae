// Bounds the time and the memory that one grammar takes to compile.
#pragma once

#include <cstddef>

#include "shoal/base/error.h"

namespace shoal::grammar {

class Budget {
 public:
  Budget(size_t steps, const char* failure) : left_(steps), failure_(failure) {}

  // Throws InputError when too much has been spent.
  void spend(size_t steps) {
    if (steps > left_) fail_input("{}", failure_);
    left_ -= steps;
  }

 private:
  size_t left_;
  const char* failure_;
};

}  // namespace shoal::grammar
