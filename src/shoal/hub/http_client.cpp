#include "shoal/hub/http_client.h"

#include "shoal/base/strings.h"
#include "shoal/hub/curl_support.h"

namespace shoal {
namespace {

constexpr int kMaxRedirects = 10;
constexpr int64_t kMaxRetryAfterSeconds = 300;  // the Hub counts requests in windows of five minutes

// The state of one request. Exceptions cannot pass through libcurl, so its callbacks leave them here.
struct Exchange {
  const HttpRequest& request;
  const HubSettings& settings;
  HttpResponse response;
  std::exception_ptr failure;

  template <class Action>
  bool guard(const Action& action) noexcept {
    try {
      action();
      return true;
    } catch (...) {
      failure = std::current_exception();
      return false;
    }
  }
};

void add_header_line(HttpResponse& response, std::string_view line) {
  if (line.starts_with("HTTP/")) {  // a proxy's reply may come before the server's
    response = {};
    line.remove_prefix(line.find(' ') + 1);
    std::from_chars(line.data(), line.data() + line.size(), response.status);
    return;
  }
  const size_t colon = line.find(':');
  const std::string_view value = without_blanks(line.substr(colon + 1));
  if (colon != std::string_view::npos && !value.empty())
    response.headers[ascii_lower(line.substr(0, colon))] = value;
}

size_t receive_header(const char* data, size_t /*one*/, size_t size, Exchange* exchange) {
  return exchange->guard([&] { add_header_line(exchange->response, {data, size}); }) ? size : 0;
}

size_t receive_body(const char* data, size_t /*one*/, size_t size, Exchange* exchange) {
  if (exchange->response.status != 200 && exchange->response.status != 206) return size;
  return exchange->guard([&] { exchange->request.on_body(exchange->response, {data, size}); }) ? size : 0;
}

int poll_for_stop(Exchange* exchange, curl_off_t /*to_get*/, curl_off_t /*got*/, curl_off_t /*to_send*/,
                  curl_off_t /*sent*/) {
  return exchange->guard([&] { check_not_stopped(exchange->settings); }) ? 0 : 1;
}

// Messages name only the origin: the rest of an address may hold a password or a signature.
void check_transfer(CURLcode code, const std::string& origin) {
  check_certificate(code, origin);
  if (code != CURLE_OK) throw TransientError(fmt::format("{}: {}", origin, curl_easy_strerror(code)));
}

// From a header such as `RateLimit: "api";r=0;t=55`, if no request remains; otherwise -1.
int64_t seconds_until_reset(const HttpResponse& response) {
  constexpr std::string_view kSpent = ";r=0;t=";
  std::string limit = response.header("ratelimit");
  std::erase(limit, ' ');
  const size_t at = limit.find(kSpent);
  int64_t seconds = -1;
  if (at != std::string::npos)
    std::from_chars(limit.data() + at + kSpent.size(), limit.data() + limit.size(), seconds);
  return seconds;
}

void check_not_busy(const HttpResponse& response, const std::string& origin) {
  if (response.status != 408 && response.status != 429 && response.status < 500) return;
  const int64_t reset = response.status == 429 ? seconds_until_reset(response) : -1;
  // The time to the reset is rounded down.
  const int64_t wait =
      reset >= 0 ? std::min(reset, kMaxRetryAfterSeconds) + 1
                 : std::clamp<int64_t>(response.count_header("retry-after"), 0, kMaxRetryAfterSeconds);
  throw TransientError(fmt::format("{}: HTTP {}", origin, response.status), std::chrono::seconds(wait));
}

}  // namespace

void check_not_stopped(const HubSettings& settings) {
  if (settings.should_stop && settings.should_stop()) {
    throw DownloadStopped("the download was stopped; the same command continues it");
  }
}

std::string origin_of(const std::string& url) {
  const CurlUrl parsed = parse_http_url(url, "HF_ENDPOINT");
  return fmt::format("{}://{}:{}", url_part(parsed, CURLUPART_SCHEME), url_part(parsed, CURLUPART_HOST),
                     url_part(parsed, CURLUPART_PORT, CURLU_DEFAULT_PORT));
}

HttpClient::HttpClient(const HubSettings& settings, std::chrono::seconds patience)
    : settings_(settings), curl_(open_curl(settings)) {
  CURL* curl = curl_.get();
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L << 10);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, static_cast<long>(patience.count()));
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, static_cast<long>(patience.count()));
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, receive_header);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive_body);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, poll_for_stop);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
}

HttpResponse HttpClient::send_once(const std::string& url, const HttpRequest& request) {
  const std::string origin = origin_of(url);
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(nullptr, curl_slist_free_all);
  if (!settings_.token.empty() && origin == origin_of(settings_.endpoint)) {
    headers.reset(curl_slist_append(nullptr, ("Authorization: Bearer " + settings_.token).c_str()));
  }
  const std::string range =
      fmt::format("{}-{}", request.first_byte, request.last_byte ? std::to_string(*request.last_byte) : "");
  const bool proxied = !settings_.http_proxy.empty() && origin.starts_with("http:");
  Exchange exchange{request, settings_};

  CURL* curl = curl_.get();
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, request.on_body ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_RANGE, range != "0-" ? range.c_str() : nullptr);
  curl_easy_setopt(curl, CURLOPT_PROXY, proxied ? settings_.http_proxy.c_str() : nullptr);
  for (const CURLoption option : {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_XFERINFODATA}) {
    curl_easy_setopt(curl, option, &exchange);
  }
  const CURLcode code = curl_easy_perform(curl);
  answered_ = answered_ || exchange.response.status != 0;
  if (exchange.failure) std::rethrow_exception(exchange.failure);
  check_transfer(code, origin);
  check_not_busy(exchange.response, origin);
  return exchange.response;
}

// Redirects are followed here, not by libcurl, so that each hop decides about the token afresh.
HttpResponse HttpClient::send(const HttpRequest& request) {
  std::string url = request.url;
  for (int hop = 0; hop <= kMaxRedirects; ++hop) {
    HttpResponse response = send_once(url, request);
    char* next = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &next);
    if (next == nullptr) return response;
    if (origin_of(url).starts_with("https:") && origin_of(next).starts_with("http:")) {
      fail("{} redirects to {}, which is not encrypted", origin_of(url), origin_of(next));
    }
    url = response.redirect = next;
    if (request.on_redirect && !request.on_redirect(response)) return response;
  }
  fail("{} redirects in a loop", origin_of(request.url));
}

}  // namespace shoal
