// OpenAI's and Anthropic's APIs over an engine, without any transport: a request's JSON in, its response out.
#pragma once

#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>

#include "shoal/serving/memory_budget.h"
#include "shoal/serving/options.h"
#include "shoal/serving/response.h"

namespace shoal {
class Engine;
}  // namespace shoal

namespace shoal::serving {

constexpr std::string_view kChatRoute = "/v1/chat/completions";
constexpr std::string_view kCompletionRoute = "/v1/completions";
constexpr std::string_view kLoadAdapterRoute = "/v1/load_lora_adapter";
constexpr std::string_view kDropAdapterRoute = "/v1/unload_lora_adapter";

// Where a request's results go. Calls come one at a time, from the caller's thread or the engine's, so they
// must be quick and must not throw.
struct Listener {
  // The next server-sent events of a stream, its errors among them. The first call comes as soon as the
  // request is accepted, and may have none. If this is unset, `"stream": true` is refused.
  std::function<void(std::string)> on_events;
  // Called exactly once, last. After a stream, it only tells how that went.
  std::function<void(Response)> on_end;
};

// Usable from many threads at once. Requests under way do not need it, but every call needs the engine.
// Only requests with the same `caller` share cached prefixes and stored responses.
class Service {
 public:
  Service(Engine& engine, ServiceOptions options);
  ~Service();

  // Starts a request. It is checked and tokenised on this thread, which never waits for the engine. Every
  // failure is a response; nothing is thrown.
  void post(std::string_view route, std::string_view body, Listener listener,
            const std::stop_token& cancel = {}, const std::string& caller = {});

  // A GET or a DELETE, of models and of stored responses.
  Response answer(std::string_view method, std::string_view route, const std::string& caller = {}) const;

  // For the transport too, which holds bodies and replies.
  const std::shared_ptr<MemoryBudget>& memory() const;

  // Counters and gauges in Prometheus' text format.
  std::string metrics() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Errors come in OpenAI's shape. This gives one in the shape that the route's clients expect.
Response in_shape_for(std::string_view route, Response response);

}  // namespace shoal::serving
