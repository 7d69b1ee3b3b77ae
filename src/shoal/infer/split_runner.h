// Reading prompts on some ranks and writing answers on others.
#pragma once

#include "shoal/infer/step_runner.h"

namespace shoal {

// Both runners hold the whole model and one pool of pages. A sequence's step of several tokens goes to
// `prefill`, and one of a single token to `decode`; pages move to the side that is about to read them.
std::unique_ptr<StepRunner> make_split_runner(std::unique_ptr<PagedRunner> prefill,
                                              std::unique_ptr<PagedRunner> decode);

}  // namespace shoal
