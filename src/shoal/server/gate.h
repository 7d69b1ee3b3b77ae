// Who may use the server, judged from a request's head before its body is read.
#pragma once

#include <optional>

#include "shoal/server/options.h"
#include "shoal/server/request_reader.h"
#include "shoal/serving/response.h"

namespace shoal::server {

// With a key, everything but the page, /health and a browser's preflight needs it. Without one, other web
// sites must not reach the server through its user's browser, either directly or by pointing a name of theirs
// at its address, unless the options name them.
std::optional<serving::Response> refusal_of(const RequestHead& head, const Options& options);

// A digest of the key that let the request in or, if none is needed, of any that it has.
std::string caller_of(const RequestHead& head, const Options& options);

// The header lines that let the request's page read the response, if its origin is allowed.
std::string cors_headers(const RequestHead& head, const Options& options);

}  // namespace shoal::server
