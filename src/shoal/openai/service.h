// OpenAI's API over an engine, without any transport: a request's JSON in, its response's JSON out.
#pragma once

#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "shoal/infer/sampling.h"
#include "shoal/openai/response.h"
#include "shoal/text/text_codec.h"

namespace shoal {
class Engine;
}  // namespace shoal

namespace shoal::openai {

constexpr std::string_view kChatRoute = "/v1/chat/completions";
constexpr std::string_view kCompletionRoute = "/v1/completions";

// Where a request's results go. Calls come one at a time, from the caller's thread or the engine's, so they
// must be quick and must not throw.
struct Listener {
  // The JSON of each chunk of a streamed response. If this is unset, `"stream": true` is refused.
  std::function<void(std::string)> on_chunk;
  // Called exactly once, last. An error may follow chunks.
  std::function<void(Response)> on_end;
};

// What a request's `model` may name.
struct ServedName {
  std::string name;
  int32_t adapter = -1;  // the engine's index; -1 is the model without any
  TextCodec codec;
  GenerationDefaults defaults;  // for what a request leaves out
};

struct ServiceOptions {
  // The first is the default. If it is the only one, every name means it.
  std::vector<ServedName> models;
  bool has_seed = false;           // whether a request without a seed takes the default's, or a random one
  int64_t completion_tokens = 16;  // the default max_tokens of kCompletionRoute
  int64_t most_choices = 1024;     // of one request
  int64_t vocabulary = 0;          // the model's, which may be larger than the tokenizer's
};

// Usable from many threads at once. Requests under way do not need it, but every call needs the engine.
class Service {
 public:
  Service(Engine& engine, ServiceOptions options);
  ~Service();

  // Starts a request to kChatRoute, kCompletionRoute, /tokenize or /detokenize. It is checked and tokenised
  // on this thread, which never waits for the engine. Every failure is a response; nothing is thrown.
  void post(std::string_view route, std::string_view body, Listener listener,
            const std::stop_token& cancel = {});

  // /v1/models and /v1/models/NAME.
  Response get(std::string_view route) const;

  // Counters and gauges in Prometheus' text format.
  std::string metrics() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace shoal::openai
