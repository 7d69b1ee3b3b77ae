#include "shoal/jobs/deploy.h"

#include "shoal/elastic/cluster.h"

namespace shoal {

std::shared_ptr<Deployment> deploy(const Recipe& recipe, std::string_view command, Reporter& reporter,
                                   std::shared_ptr<Deployment> given) {
  if (given) return given;
  return recipe.cluster ? std::make_shared<cluster::Cluster>(recipe, command, reporter) : thread_deployment();
}

}  // namespace shoal
