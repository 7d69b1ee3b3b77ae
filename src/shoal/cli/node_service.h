// `shoal node --install-service`.
#pragma once

#include "shoal/cli/console.h"
#include "shoal/recipe/recipe.h"

namespace shoal {

// Writes the unit, has systemd start it where that works, and says what is left to do. A key from the
// environment is stored, since the service has no shell. Throws InputError, before it writes either, for
// settings that a node would refuse and for a unit of that name that shoal did not write.
void install_node_service(const Recipe& recipe, bool as_json, Console& console);

}  // namespace shoal
