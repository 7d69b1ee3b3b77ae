// Whatever answers a job's requests: a model in this process, or a server.
#pragma once

#include <chrono>
#include <memory>

#include "shoal/jobs/batch/requests.h"
#include "shoal/recipe/recipe.h"
#include "shoal/runtime/deployment.h"

namespace shoal::batch {

struct Outcome {
  uint64_t id = 0;   // the request's
  long status = 0;   // HTTP's; 0 if there was no response
  std::string body;  // or why there was none
  std::string request_id;
};

// Used from one thread. Destroying it abandons the requests that are under way.
class Responder {
 public:
  virtual ~Responder() = default;

  // How many requests to keep under way.
  virtual int64_t capacity() const = 0;

  virtual void start(const Request& request) = 0;

  // The requests that have ended, after waiting for one at most this long. Throws if no more can succeed.
  virtual std::vector<Outcome> wait(std::chrono::milliseconds longest) = 0;
};

// Loads the recipe's model. A completion from chat data may have `answer_tokens`.
std::unique_ptr<Responder> local_responder(const Recipe& recipe, int64_t answer_tokens, Reporter& reporter,
                                           const std::shared_ptr<Deployment>& deployment);

// Checks the recipe's endpoint and key, and sends nothing yet.
std::unique_ptr<Responder> remote_responder(const Recipe& recipe, Reporter& reporter);

}  // namespace shoal::batch
