// Assertions on error messages.
#pragma once

#include <gtest/gtest.h>

#include <string_view>

#include "shoal/base/error.h"

namespace shoal::test {

template <class ErrorType, class Action>
::testing::AssertionResult throws_with(const Action& action, std::string_view fragment) {
  try {
    action();
  } catch (const ErrorType& error) {
    if (std::string_view(error.what()).find(fragment) != std::string_view::npos) {
      return ::testing::AssertionSuccess();
    }
    return ::testing::AssertionFailure() << "\"" << error.what() << "\" lacks \"" << fragment << "\"";
  }
  return ::testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace shoal::test

#define EXPECT_ERROR(statement, fragment) \
  EXPECT_TRUE(::shoal::test::throws_with<::shoal::Error>([&] { statement; }, fragment))
#define EXPECT_INPUT_ERROR(statement, fragment) \
  EXPECT_TRUE(::shoal::test::throws_with<::shoal::InputError>([&] { statement; }, fragment))
