// A recipe's model and adapters on a running engine, behind OpenAI's API.
#pragma once

#include <memory>

#include "shoal/base/reporter.h"
#include "shoal/base/watched_file.h"
#include "shoal/openai/service.h"
#include "shoal/recipe/recipe.h"
#include "shoal/runtime/deployment.h"

namespace shoal {

// Reads the recipe's model, chat, sampling and machine settings, and `adapter`, `kv_dtype`, `max_batch`,
// `cache_tokens`, `max_queue` and `context`. Destroying it cancels the requests that are under way.
class ServedModel {
 public:
  ServedModel(const Recipe& recipe, Reporter& reporter, const std::shared_ptr<Deployment>& deployment = {});
  ~ServedModel();

  openai::Service& service();

  // The default model's name, then those of the adapters.
  std::vector<std::string> names() const;

  // How many sequences the engine decodes at once. Beyond these, `max_queue` more may wait.

  // Once one of these has changed, every request fails.
  const WatchedFiles& weight_files() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace shoal
