// The two kinds of failure. A message is a line or two: what is wrong, where, and what to do.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>  // fmt::join, since version 11

#include <stdexcept>

namespace shoal {

// Something went wrong that the user's input did not cause: a full disk, a dead network, a bug.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The user's flags, files or data are at fault.
class InputError : public Error {
 public:
  using Error::Error;
};

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
[[noreturn]] void fail_input(fmt::format_string<Args...> format, Args&&... args) {
  throw InputError(fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace shoal
