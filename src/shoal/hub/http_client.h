// The little of HTTP that downloads need.
#pragma once

#include <algorithm>
#include <charconv>
#include <map>
#include <memory>

#include "shoal/hub/hub.h"

namespace shoal {

// A failure that may pass if the request is made again.
class TransientError : public Error {
 public:
  explicit TransientError(const std::string& message, std::chrono::seconds wait = {})
      : Error(message), retry_after(wait) {}

  std::chrono::seconds retry_after;
};

struct HttpResponse {
  long status = 0;
  std::map<std::string, std::string> headers;  // by lower-case name
  std::string redirect;                        // the whole URL, if it is one

  // Empty if absent.
  std::string header(const std::string& name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? "" : found->second;
  }
  // -1 if absent or not a count.
  int64_t count_header(const std::string& name) const {
    const std::string text = header(name);
    int64_t count = -1;
    std::from_chars(text.data(), text.data() + text.size(), count);
    return std::max<int64_t>(count, -1);
  }
};

struct HttpRequest {
  std::string url;
  int64_t first_byte = 0;
  std::optional<int64_t> last_byte;
  // Receives the body of a 200 or 206, piece by piece. Without it the request is a HEAD.
  std::function<void(const HttpResponse&, std::string_view)> on_body;
  // Sees each redirect, and returns false to make it the final response.
  std::function<bool(const HttpResponse&)> on_redirect;
};

// "https://host:443". Throws InputError unless the URL is http or https.
std::string origin_of(const std::string& url);

// Keeps connections open between requests. The token goes only to the origin of the settings' endpoint.
class HttpClient {
 public:
  // A connection that is silent for `patience` has failed.
  HttpClient(const HubSettings& settings, std::chrono::seconds patience);

  // Throws TransientError if the connection fails or the server is busy, DownloadStopped if asked to stop,
  // and whatever on_body throws.
  HttpResponse send(const HttpRequest& request);

  bool has_been_answered() const { return answered_; }

 private:
  HttpResponse send_once(const std::string& url, const HttpRequest& request);

  const HubSettings& settings_;
  std::unique_ptr<void, void (*)(void*)> curl_;
  bool answered_ = false;
};

// Throws DownloadStopped if the settings say so.
void check_not_stopped(const HubSettings& settings);

}  // namespace shoal
