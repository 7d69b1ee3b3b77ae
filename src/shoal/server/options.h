// Where a server listens, whom it lets in, and its limits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace shoal::server {

constexpr size_t kMostHeadBytes = size_t{32} << 10;
constexpr size_t kMostBodyBytes = size_t{8} << 20;
constexpr size_t kMostUnsentBytes = size_t{16} << 20;  // of one stream, whose client reads too slowly
constexpr size_t kMostConnections = 4096;              // fewer if the limit on open files demands it

struct Options {
  bool is_dashboard = false;  // its command has no flags for who may connect, so messages advise none
  std::string host = "127.0.0.1";
  uint16_t port = 8000;                  // 0 takes any free one
  std::vector<std::string> api_keys;     // a client needs one of them, if there are any
  bool allow_anyone = false;             // to listen beyond loopback without a key
  std::vector<std::string> origins;      // whose pages may use the server, in lower case; "*" is any
  std::vector<std::string> hosts;        // more names of the server, in lower case
  double client_timeout = 60;            // seconds to send a whole request, or to take any of a response
  std::function<std::string()> cluster;  // the JSON of GET /cluster, if there is one
  std::function<std::string()> outage;   // why no request could be answered just now, if none could
};

}  // namespace shoal::server
