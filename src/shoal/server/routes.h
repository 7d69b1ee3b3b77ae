// What the server answers by itself, and the count of what it has answered.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "shoal/openai/response.h"
#include "shoal/server/options.h"

namespace shoal::openai {
class Service;
}  // namespace shoal::openai

namespace shoal::server {

struct Traffic {
  size_t connections = 0;
  std::map<int, int64_t> responses;  // by status
};

struct Reply {
  openai::Response response;
  std::string_view type = "application/json";
};

Reply answer_get(std::string_view path, const openai::Service& service, const Traffic& traffic,
                 const Options& options);

// The header lines that follow from a reply's status and type.
std::string headers_of(const Reply& reply);

}  // namespace shoal::server
