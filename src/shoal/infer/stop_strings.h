// Cutting a stream of text before the first of some strings.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace shoal {

class StopStrings {
 public:
  explicit StopStrings(std::vector<std::string> stops) : stops_(std::move(stops)) {}

  // The text that is now known to come before any stop string. Once one is found, there is no more.
  std::string push(std::string_view piece);
  // Empty until one is.
  const std::string& found() const { return found_; }
  // What was held back because a stop string might have started with it.
  std::string finish() { return std::exchange(held_, {}); }

 private:
  std::vector<std::string> stops_;
  std::string held_;
  std::string found_;
};

}  // namespace shoal
