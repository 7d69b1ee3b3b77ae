// Who may use the server, judged from a request's head before its body is read.
#pragma once

#include <optional>

#include "shoal/openai/response.h"
#include "shoal/server/options.h"
#include "shoal/server/request_reader.h"

namespace shoal::server {

// With a key, everything but the page and /health needs it. Without one, other web sites must not reach the
// server through its user's browser, either directly or by pointing a name of theirs at its address.
std::optional<openai::Response> refusal_of(const RequestHead& head, const Options& options);

}  // namespace shoal::server
