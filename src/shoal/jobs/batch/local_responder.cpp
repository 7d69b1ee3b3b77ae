#include <condition_variable>
#include <limits>
#include <mutex>

#include "shoal/jobs/batch/responder.h"
#include "shoal/jobs/served_model.h"

namespace shoal::batch {
namespace {

// The job bounds what is under way, and a request with a large `n` must not find the queue full.
Recipe with_unbounded_queue(Recipe recipe) {
  recipe.max_queue = std::numeric_limits<int32_t>::max();
  return recipe;
}

class LocalResponder final : public Responder {
 public:
  LocalResponder(const Recipe& recipe, int64_t answer_tokens, Reporter& reporter,
                 const std::shared_ptr<Deployment>& deployment)
      // Twice a batch, so that the engine has the next request at hand the moment one ends.
      : capacity_(recipe.concurrency.value_or(2 * recipe.max_batch)),
        answer_tokens_(answer_tokens),
        model_(with_unbounded_queue(recipe), ServedModel::Use::batch, reporter, deployment) {}

  int64_t capacity() const override { return capacity_; }

  void start(const Request& request) override {
    Json body = request.body;
    if (!request.is_verbatim && request.route == serving::kCompletionRoute)
      body["max_tokens"] = answer_tokens_;
    const auto on_end = [this, id = request.id](serving::Response response) {
      const std::scoped_lock lock(mutex_);
      ended_.push_back({id, response.status, std::move(response.body)});
      has_ended_.notify_one();
    };
    model_.service().post(request.route, dump_json(body), {.on_end = on_end});
  }

  std::vector<Outcome> wait(std::chrono::milliseconds longest) override {
    std::unique_lock lock(mutex_);
    has_ended_.wait_for(lock, longest, [&] { return !ended_.empty(); });
    return std::exchange(ended_, {});
  }

 private:
  int64_t capacity_;
  int64_t answer_tokens_;
  std::mutex mutex_;
  std::condition_variable has_ended_;
  std::vector<Outcome> ended_;
  ServedModel model_;  // last, since it reports its cancelled requests as it is destroyed
};

}  // namespace

std::unique_ptr<Responder> local_responder(const Recipe& recipe, int64_t answer_tokens, Reporter& reporter,
                                           const std::shared_ptr<Deployment>& deployment) {
  return std::make_unique<LocalResponder>(recipe, answer_tokens, reporter, deployment);
}

}  // namespace shoal::batch
