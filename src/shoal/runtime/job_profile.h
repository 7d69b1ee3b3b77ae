// What --profile finds: the steps of a job's first rank, operation by operation.
#pragma once

#include "shoal/base/json_fwd.h"
#include "shoal/plan/job_kind.h"
#include "shoal/recipe/recipe.h"
#include "shoal/runtime/deployment.h"

namespace shoal {

class JobProfile {
 public:
  // Does nothing unless the recipe asks for a profile. The deployment may be null, as for the job.
  JobProfile(const Recipe& recipe, JobKind kind, std::shared_ptr<Deployment> deployment);

  // To be given to the job.
  const std::shared_ptr<Deployment>& deployment() const { return deployment_; }

  // Null if none was asked for. Its `steps` are empty if the first rank finished none.
  Json to_json() const;

 private:
  JobKind kind_;
  std::shared_ptr<Deployment> deployment_;
};

}  // namespace shoal
