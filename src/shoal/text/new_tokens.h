// Tokens that a tokenizer gains beyond those in its files.
#pragma once

#include <string>
#include <vector>

namespace shoal {

// Those that it lacks take the next ids, the special ones first.
struct NewTokens {
  std::vector<std::string> special;
  std::vector<std::string> ordinary;

  bool empty() const { return special.empty() && ordinary.empty(); }
};

}  // namespace shoal
