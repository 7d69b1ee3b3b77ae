// How alike an exported GGUF file and its source predict.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "shoal/base/files.h"
#include "shoal/data/example.h"

namespace shoal {

struct ExportedModel;

struct Agreement {
  int64_t tokens = 0;
  double same_choice = 0;    // the share of them after which both find the same token likeliest
  double kl_divergence = 0;  // of the file's distribution from the source's, in nats a token
};

// Reads the file back, and runs both over the examples, a block at a time. `check` may throw to stop it.
Agreement measure_agreement(const ExportedModel& model, const Path& file, std::span<const Example> examples,
                            const std::function<void()>& check);

}  // namespace shoal
