#include "shoal/openai/service.h"

#include <ctime>
#include <deque>
#include <variant>

#include "shoal/base/json.h"
#include "shoal/base/wording.h"
#include "shoal/infer/engine.h"
#include "shoal/openai/chat.h"
#include "shoal/openai/completion.h"
#include "shoal/openai/exchange.h"

namespace shoal::openai {
namespace {

constexpr std::string_view kModelsRoute = "/v1/models";
constexpr std::string_view kTokenizeRoute = "/tokenize";
constexpr std::string_view kDetokenizeRoute = "/detokenize";

bool takes_post(std::string_view route) {
  return route == kChatRoute || route == kCompletionRoute || route == kTokenizeRoute ||
         route == kDetokenizeRoute;
}

Response unknown_route(std::string_view method, std::string_view route) {
  return error_response(
      404,
      fmt::format("there is no {} {:.200}; there are POST {}, {}, {} and {}, and GET {}", method, route,
                  kChatRoute, kCompletionRoute, kTokenizeRoute, kDetokenizeRoute, kModelsRoute),
      {}, "unknown_url");
}

Json tokenize(Parameters& parameters, const Served& served) {
  std::vector<int32_t> ids;
  if (parameters.find("messages") != nullptr) {
    ids = read_chat_prompt(parameters, served.codec);
  } else {
    const std::optional<std::string> prompt = parameters.text("prompt");
    if (!prompt) parameters.refuse("prompt", "or 'messages' is required");
    ids = served.codec.tokenizer().encode(*prompt, parameters.flag("add_special_tokens", true));
  }
  parameters.refuse_others();
  return {{"count", ids.size()}, {"max_model_len", served.context}, {"tokens", ids}};
}

Json detokenize(Parameters& parameters, const Served& served) {
  const std::vector<int32_t> ids =
      read_token_ids(parameters, "tokens", parameters.require("tokens"), served.options.vocabulary);
  parameters.refuse_others();
  return {{"prompt", served.codec.tokenizer().decode(ids, /*skip_special=*/false)}};
}

}  // namespace

struct Service::State {
  struct Entry {
    explicit Entry(Served model) : served(std::move(model)) {}

    Served served;
    ChatReader chats{served};
  };

  State(Engine& engine, ServiceOptions given) : engine(engine), options(std::move(given)) {
    for (const ServedName& model : options.models)
      entries.emplace_back(Served{model, options, engine.context()});
  }

  const Entry& entry_named(const std::optional<std::string>& name) const {
    if (!name || entries.size() == 1) return entries.front();
    std::vector<std::string> names;
    for (const Entry& entry : entries) {
      if (entry.served.name == *name) return entry;
      names.push_back(entry.served.name);
    }
    throw ParameterError("model",
                         fmt::format("there is no model '{:.200}'; there are {}", *name, comma_list(names)),
                         "model_not_found", 404);
  }

  // A job for the engine, or the response if none is needed.
  std::variant<Response, Job> read(std::string_view route, std::string_view body, bool can_stream) const try {
    if (!takes_post(route)) return unknown_route("POST", route);
    const Json request = parse_within_limits(body, "the request");
    if (!request.is_object()) fail_input("the request must be a JSON object, not {}", request.type_name());
    Parameters parameters(request);
    const auto& [served, chats] = entry_named(parameters.text("model"));
    if (route == kTokenizeRoute) return Response{200, dump_json(tokenize(parameters, served))};
    if (route == kDetokenizeRoute) return Response{200, dump_json(detokenize(parameters, served))};
    if (!can_stream && parameters.flag("stream", false)) parameters.refuse("stream", "is not possible here");
    return route == kChatRoute ? chats.read(parameters) : read_completion(parameters, served);
  } catch (...) {
    return response_to_exception();
  }

  Json describe(const Served& served) const {
    return {{"id", served.name},
            {"object", "model"},
            {"created", started},
            {"owned_by", "shoal"},
            {"max_model_len", served.context}};
  }

  Engine& engine;
  ServiceOptions options;
  std::deque<Entry> entries;
  std::shared_ptr<Timings> timings = std::make_shared<Timings>();
  int64_t started = std::time(nullptr);
};

Service::Service(Engine& engine, ServiceOptions options)
    : state_(std::make_unique<State>(engine, std::move(options))) {}

Service::~Service() = default;

void Service::post(std::string_view route, std::string_view body, Listener listener,
                   const std::stop_token& cancel) {
  std::variant<Response, Job> read = state_->read(route, body, listener.on_chunk != nullptr);
  if (Job* job = std::get_if<Job>(&read)) {
    start_job(state_->engine, std::move(*job), std::move(listener), cancel, state_->timings);
  } else {
    listener.on_end(std::get<Response>(std::move(read)));
  }
}

Response Service::get(std::string_view route) const try {
  if (takes_post(route)) return error_response(405, fmt::format("{} takes POST, not GET", route));
  if (route.starts_with(fmt::format("{}/", kModelsRoute))) {
    const std::string name(route.substr(kModelsRoute.size() + 1));
    return {200, dump_json(state_->describe(state_->entry_named(name).served))};
  }
  if (route != kModelsRoute) return unknown_route("GET", route);
  Json models;
  for (const State::Entry& entry : state_->entries) models.push_back(state_->describe(entry.served));
  return {200, dump_json({{"object", "list"}, {"data", std::move(models)}})};
} catch (...) {
  return response_to_exception();
}

std::string Service::metrics() const {
  const Timings& timings = *state_->timings;
  return engine_metrics(state_->engine.stats()) +
         timings.first_token.metric("first_token_seconds",
                                    "From joining the queue to a request's first token") +
         timings.whole.metric("request_seconds", "From joining the queue to a request's last token");
}

}  // namespace shoal::openai
