// A Reporter that keeps what it was warned of.
#pragma once

#include <gtest/gtest.h>

#include <string>

#include "shoal/base/reporter.h"

namespace shoal::test {

// For one thread at a time.
class Warnings : public Reporter {
 public:
  void warn(std::string_view message) override { text.append(message).append("\n"); }

  ::testing::AssertionResult mention(std::string_view fragment) const {
    return ::testing::AssertionResult(text.find(fragment) != std::string::npos) << "warnings: " << text;
  }

  std::string text;
};

}  // namespace shoal::test
