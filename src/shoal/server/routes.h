// What the server answers by itself, and the count of what it has answered.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "shoal/server/options.h"
#include "shoal/server/request_reader.h"
#include "shoal/serving/response.h"

namespace shoal::serving {
class Service;
}  // namespace shoal::serving

namespace shoal::server {

struct Traffic {
  size_t connections = 0;
  std::map<int, int64_t> responses;  // by status
};

struct Reply {
  serving::Response response;
  std::string_view type = "application/json";
  std::string_view methods = "POST";  // that status 405 offers instead
};

// To any method but POST.
Reply answer_at_once(const RequestHead& head, const serving::Service& service, const Traffic& traffic,
                     const Options& options);

// To any method.
Reply answer_for_dashboard(const RequestHead& head, const Options& options);

// Status 503, while Options::outage gives a reason.
std::optional<Reply> outage_reply(const Options& options);

// The header lines that follow from a reply's status and type.
std::string headers_of(const Reply& reply);

}  // namespace shoal::server
