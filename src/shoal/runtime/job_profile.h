// What --profile finds: the steps of a job's first rank, operation by operation.
#pragma once

#include <memory>

#include "shoal/base/json_fwd.h"
#include "shoal/runtime/rank_source.h"

namespace shoal {

class JobProfile {
 public:
  enum class Steps : uint8_t { training, scoring, decoding };

  // Does nothing unless the recipe asks for a profile. Throws InputError if its job cannot have one.
  JobProfile(const Recipe& recipe, Steps steps, RankSource ranks);

  // To be given to the job.
  const RankSource& ranks() const { return ranks_; }

  // Null if none was asked for. Its `steps` are empty if the first rank finished none.
  Json to_json() const;

 private:
  Steps steps_;
  RankSource ranks_;
};

}  // namespace shoal
