// Who may use the server, judged from a request's head before its body is read.
#pragma once

#include <optional>

#include "shoal/openai/response.h"
#include "shoal/server/options.h"

namespace shoal::server {

// An absent header is empty.
struct Visitor {
  std::string_view path;
  std::string_view host;
  std::string_view origin;
  std::string_view authorization;
};

// With a key, everything but the page and /health needs it. Without one, other web sites must not reach the
// server through its user's browser, either directly or by pointing a name of theirs at its address.
std::optional<openai::Response> refusal_of(const Visitor& visitor, const Options& options);

}  // namespace shoal::server
