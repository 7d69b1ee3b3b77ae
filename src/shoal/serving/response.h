// What a request gets back, and errors in OpenAI's shape.
#pragma once

#include <string>
#include <string_view>

#include "shoal/base/error.h"

namespace shoal::serving {

// The status of a request that was cancelled.
constexpr int kCancelledStatus = 499;

struct Response {
  int status = 200;  // HTTP's: 4xx blames the request, and 429 means that the queue is full for now
  std::string body;  // one line of JSON
};

// {"error": {"message", "type", "param", "code"}}; an empty `param` or `code` is null.
Response error_response(int status, std::string_view message, std::string_view param = {},
                        std::string_view code = {});

// A server-sent event, which has no name if `name` is empty.
std::string sse_event(std::string_view name, std::string_view data);

// A fault in one parameter of a request, or in the whole if `param` is empty.
struct ParameterError : InputError {
  ParameterError(std::string param, const std::string& message, std::string_view code = {}, int status = 400)
      : InputError(message), param(std::move(param)), code(code), status(status) {}

  std::string param;
  std::string code;
  int status;
};

// The response for the exception being handled.
Response response_to_exception();

}  // namespace shoal::serving
