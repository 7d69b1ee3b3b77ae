#include "shoal/jobs/batch/records.h"

#include <charconv>

#include "shoal/base/json.h"
#include "shoal/data/readers/names.h"
#include "shoal/serving/service.h"

namespace shoal::batch {
namespace {

std::string record_name(uint64_t id) { return fmt::format("batch_req_{:016x}", id); }

Json object_in(std::string_view text) {
  Json value = json_or_null(text);
  return value.is_object() ? value : Json();
}

// Other routes, such as that of embeddings, have no choices.
bool lacks_answer(const Request& request, const Json& body) {
  if (request.route != serving::kChatRoute && request.route != serving::kCompletionRoute) return false;
  const Json& choices = member(body, "choices");
  return !choices.is_array() || choices.empty() ||
         !(member(choices[0], "message").is_object() || member(choices[0], "text").is_string());
}

Json make_record(const Request& request, Json response, Json error) {
  Json record = {{"id", record_name(request.id)}, {"custom_id", request.custom_id}};
  record["response"] = std::move(response);
  record["error"] = std::move(error);
  if (!request.prompt.is_null()) record["prompt"] = request.prompt;
  record.update(request.carried);
  return record;
}

}  // namespace

Json record_of_outcome(const Request& request, const Outcome& outcome) {
  const auto error = [&](const std::string& code, std::string_view message) {
    return Json{{"code", code}, {"message", fmt::format("{}: {}", request.place, message)}};
  };
  if (outcome.status == 0) return make_record(request, nullptr, error("connection_error", outcome.body));
  const Json body = object_in(outcome.body);
  const std::string request_id =
      outcome.request_id.empty() ? fmt::format("req_{:016x}", request.id) : outcome.request_id;
  Json response = {{"status_code", outcome.status}, {"request_id", request_id}, {"body", body}};
  // Some gateways send their errors with status 200.
  if (outcome.status / 100 != 2 || !member(body, "error").is_null()) {
    const Json& code = member(member(body, "error"), "code");
    const bool is_explained = member(member(body, "error"), "message").is_string();
    return make_record(
        request, std::move(response),
        error(code.is_string() ? code.get<std::string>() : fmt::format("http_{}", outcome.status),
              (is_explained ? "" : fmt::format("HTTP {}: ", outcome.status)) + message_in(outcome.body)));
  }
  if (!body.is_null() && !lacks_answer(request, body))
    return make_record(request, std::move(response), nullptr);
  return make_record(
      request, std::move(response),
      error("invalid_response",
            fmt::format("the response {}: {}", body.is_null() ? "is no JSON object" : "has no choices",
                        message_in(outcome.body))));
}

Json record_of_fault(const Request& request) {
  return make_record(request, nullptr, {{"code", "invalid_line"}, {"message", request.fault}});
}

std::optional<uint64_t> id_of_record(const Json& record) {
  if (!member(record, "id").is_string() || !record.contains("error")) return std::nullopt;
  const auto& name = record["id"].get_ref<const std::string&>();
  uint64_t id = 0;
  std::from_chars(name.data() + (name.rfind('_') + 1), name.data() + name.size(), id, 16);
  return name == record_name(id) ? std::optional(id) : std::nullopt;
}

Json error_in(std::string_view body) { return member(object_in(body), "error"); }

std::string message_in(std::string_view body) {
  const Json message = member(error_in(body), "message");
  return message.is_string() ? fmt::format("{:.1000}", message.get<std::string>())
                             : fmt::format("{:.200}", strip_blanks(body));
}

}  // namespace shoal::batch
