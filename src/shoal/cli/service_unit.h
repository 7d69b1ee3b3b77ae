// The text of the systemd unit that keeps a node running.
#pragma once

#include <string>
#include <vector>

#include "shoal/recipe/recipe.h"

namespace shoal {

// The first line of every such unit.
constexpr std::string_view kUnitHeading = "# Written by 'shoal node --install-service'";

struct ServiceUnit {
  Path program;
  std::vector<std::string> arguments;
  Pairs environment;
  bool is_system = false;

  // The program gets each argument and value byte for byte.
  std::string text() const;
};

// The arguments that start the recipe's node from any folder, without a recipe file and without a secret.
std::vector<std::string> node_arguments(const Recipe& recipe);

// Those of this process's variables that bear on a node. Any user can read a unit, so those that hold a
// secret are only named in a warning, as are those that systemd would drop.
Pairs node_environment(Reporter& reporter);

}  // namespace shoal
