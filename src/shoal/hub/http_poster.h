// Many POSTs of JSON to one server at once, on the caller's thread.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace shoal {

struct PostResult {
  uint64_t ticket = 0;
  long status = 0;              // 0 if no whole response came
  std::string body;             // or why none came
  bool is_unreachable = false;  // no connection could be made
  std::string request_id;
  std::string redirect;               // where a 3xx points
  std::optional<double> retry_after;  // in seconds from now
};

// Redirects are not followed and a proxy is used only where it cannot read the key, so the key reaches no
// other host. Destroying it abandons the requests that are under way.
class HttpPoster {
 public:
  // Throws InputError unless `url` is http or https. An empty key is not sent. A key, or a password in
  // the URL, goes to http:// on another host only if that is allowed.
  HttpPoster(const std::string& url, const std::string& key, double timeout_seconds, bool allow_unencrypted);
  ~HttpPoster();

  // Without any password or query, so fit for messages.
  const std::string& origin() const;
  // Of the URL: "/" at least.
  const std::string& path() const;

  // `path` replaces the URL's.
  void post(uint64_t ticket, const std::string& path, std::string body);

  // The requests that have ended, after waiting for one at most this long.
  // Throws Error if the server's certificate cannot be verified.
  std::vector<PostResult> wait(std::chrono::milliseconds longest);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace shoal
