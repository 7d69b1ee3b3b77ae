// A recipe's model and adapters on a running engine, behind a service.
#pragma once

#include <memory>

#include "shoal/base/reporter.h"
#include "shoal/base/watched_file.h"
#include "shoal/recipe/recipe.h"
#include "shoal/runtime/deployment.h"
#include "shoal/serving/service.h"

namespace shoal {

// Reads the recipe's model, chat, sampling and machine settings, and `adapter`, `kv_dtype`, `max_batch`,
// `cache_tokens`, `max_queue` and `context`. Destroying it cancels the requests that are under way.
class ServedModel {
 public:
  enum class Use : uint8_t {
    batch,    // only the throughput counts, and the caller bounds what is under way
    clients,  // they wait for their answers, take turns, and share a budget of memory
  };

  ServedModel(const Recipe& recipe, Use use, Reporter& reporter,
              const std::shared_ptr<Deployment>& deployment = {});
  ~ServedModel();

  serving::Service& service();

  // The default model's name, then those of the adapters.
  std::vector<std::string> names() const;

  // Once one of these has changed, every request fails.
  const WatchedFiles& weight_files() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace shoal
