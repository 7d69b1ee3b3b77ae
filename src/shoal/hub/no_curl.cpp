// Stands in for the HTTP clients in a build without libcurl, whose Hub is always offline.
#include "shoal/hub/http_client.h"
#include "shoal/hub/http_poster.h"

namespace shoal {
namespace {

[[noreturn]] void refuse_network() {
  fail_input("this shoal was built without libcurl, so it cannot reach other servers");
}

}  // namespace

std::string origin_of(const std::string& /*url*/) { refuse_network(); }
void check_not_stopped(const HubSettings& /*settings*/) {}

HttpClient::HttpClient(const HubSettings& settings, std::chrono::seconds /*patience*/)
    : settings_(settings), curl_(nullptr, nullptr) {}
HttpResponse HttpClient::send(const HttpRequest& /*request*/) { refuse_network(); }

struct HttpPoster::State {};

HttpPoster::HttpPoster(const std::string& /*url*/, const std::string& /*key*/, double /*timeout_seconds*/,
                       bool /*allow_unencrypted*/) {
  refuse_network();
}
HttpPoster::~HttpPoster() = default;
const std::string& HttpPoster::origin() const { refuse_network(); }
const std::string& HttpPoster::path() const { refuse_network(); }
void HttpPoster::post(uint64_t /*ticket*/, const std::string& /*path*/, std::string /*body*/) {
  refuse_network();
}
std::vector<PostResult> HttpPoster::wait(std::chrono::milliseconds /*longest*/) { refuse_network(); }

}  // namespace shoal
