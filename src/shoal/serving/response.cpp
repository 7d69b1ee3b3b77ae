#include "shoal/serving/response.h"

#include "shoal/base/json_fwd.h"
#include "shoal/infer/engine.h"

namespace shoal::serving {
namespace {

std::string_view error_type(int status) {
  if (status == 401) return "authentication_error";
  if (status == 429) return "rate_limit_error";
  return status >= 500 ? "server_error" : "invalid_request_error";
}

}  // namespace

Response error_response(int status, std::string_view message, std::string_view param, std::string_view code) {
  const auto or_null = [](std::string_view text) { return text.empty() ? "null" : quote_json(text); };
  return {status, fmt::format(R"({{"error":{{"message":{},"type":"{}","param":{},"code":{}}}}})",
                              quote_json(message), error_type(status), or_null(param), or_null(code))};
}

std::string sse_event(std::string_view name, std::string_view data) {
  return name.empty() ? fmt::format("data: {}\n\n", data)
                      : fmt::format("event: {}\ndata: {}\n\n", name, data);
}

Response response_to_exception() {
  try {
    throw;
  } catch (const ParameterError& error) {
    return error_response(error.status, error.what(), error.param, error.code);
  } catch (const InputError& error) {
    return error_response(400, error.what());
  } catch (const QueueFull& error) {
    return error_response(429, error.what(), {}, "queue_full");
  } catch (const EngineClosed& error) {
    return error_response(503, error.what());
  } catch (const std::exception& error) {
    return error_response(500, error.what());
  }
}

}  // namespace shoal::serving
