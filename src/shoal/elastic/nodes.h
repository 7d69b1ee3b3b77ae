// Lending this machine to a cluster, and listing a cluster's nodes.
#pragma once

#include <atomic>
#include <functional>

#include "shoal/base/json_fwd.h"
#include "shoal/base/reporter.h"
#include "shoal/recipe/recipe.h"

namespace shoal::cluster {

// Works for whichever machine has the key, until `stop` is set. `on_ready` is told the node's id and address
// once it listens.
void lend_machine(const Recipe& recipe, Reporter& reporter, const std::atomic<bool>& stop,
                  const std::function<void(const std::string&, const std::string&)>& on_ready);

// {"nodes": [...], "absent": [...]}, as docs/cluster.md describes it. Throws InputError if a listed peer, or
// every node that was found, has another key or version, and Error if no listed peer answers.
Json list_nodes(const Recipe& recipe, Reporter& reporter);

}  // namespace shoal::cluster
