#include "shoal/hub/http_poster.h"

#include <curl/curl.h>

#include <cmath>
#include <ctime>
#include <map>

#include "shoal/base/strings.h"
#include "shoal/hub/curl_support.h"
#include "shoal/hub/http_client.h"

namespace shoal {
namespace {

constexpr long kConnectSeconds = 30;
constexpr size_t kMostResponseBytes = size_t{256} << 20;

// noexcept, since nothing may be thrown through libcurl.
size_t collect_body(const char* data, size_t /*one*/, size_t size, std::string* body) noexcept {
  if (body->size() + size > kMostResponseBytes) return 0;
  body->append(data, size);
  return size;
}

std::string header_of(CURL* curl, const char* name) {
  curl_header* header = nullptr;
  return curl_easy_header(curl, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK ? header->value : "";
}

std::optional<double> duration_in(std::string_view text) {
  const std::optional<double> number = parse_number<double>(text);
  return number && std::isfinite(*number) && *number >= 0 ? number : std::nullopt;
}

// Retry-After is seconds or a date. OpenAI and Azure add a finer header.
std::optional<double> retry_after_of(CURL* curl) {
  if (const auto milliseconds = duration_in(header_of(curl, "retry-after-ms"))) return *milliseconds / 1000;
  const std::string text = header_of(curl, "retry-after");
  if (const auto seconds = duration_in(text)) return seconds;
  const time_t date = curl_getdate(text.c_str(), nullptr);
  if (date < 0) return std::nullopt;
  return std::max(0.0, std::difftime(date, std::time(nullptr)));
}

bool is_this_machine(std::string_view host) {
  return host == "localhost" || host == "[::1]" ||
         (host.starts_with("127.") && host.find_first_not_of("0123456789.") == std::string_view::npos);
}

}  // namespace

struct HttpPoster::State {
  struct Transfer {
    CurlHandle curl = {nullptr, curl_easy_cleanup};
    std::string sent;
    PostResult result;
  };

  ~State() {
    for (const auto& [curl, transfer] : transfers) curl_multi_remove_handle(multi.get(), curl);
  }

  void add_header(const std::string& line) {
    headers.reset(curl_slist_append(headers.release(), line.c_str()));
  }

  PostResult finish(CURL* curl, CURLcode code) {
    curl_multi_remove_handle(multi.get(), curl);
    const auto node = transfers.extract(curl);
    PostResult result = std::move(node.mapped().result);
    check_certificate(code, origin);
    if (code != CURLE_OK) {
      long sent_bytes = 0;
      curl_easy_getinfo(curl, CURLINFO_REQUEST_SIZE, &sent_bytes);
      result.is_unreachable = sent_bytes == 0;
      result.body = curl_easy_strerror(code);
      return result;
    }
    char* location = nullptr;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &result.status);
    curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &location);
    if (location != nullptr) result.redirect = location;
    result.request_id = header_of(curl, "x-request-id");
    result.retry_after = retry_after_of(curl);
    return result;
  }

  HubSettings settings = HubSettings::from_environment();  // for the certificates
  CurlUrl url = {nullptr, curl_url_cleanup};
  std::string origin;
  std::string path;
  bool avoids_proxy = false;
  long timeout_milliseconds = 0;
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers = {nullptr, curl_slist_free_all};
  std::unique_ptr<CURLM, CURLMcode (*)(CURLM*)> multi = {curl_multi_init(), curl_multi_cleanup};
  std::map<CURL*, Transfer> transfers;
};

HttpPoster::HttpPoster(const std::string& url, const std::string& key, double timeout_seconds,
                       bool allow_unencrypted)
    : state_(std::make_unique<State>()) {
  State& state = *state_;
  if (state.multi == nullptr) fail("cannot start libcurl");
  state.url = parse_http_url(url, "--endpoint");
  state.origin = origin_of(url);
  state.path = url_part(state.url, CURLUPART_PATH);
  state.timeout_milliseconds = std::lround(std::ceil(timeout_seconds * 1000));
  const bool is_near = is_this_machine(url_part(state.url, CURLUPART_HOST));
  const bool has_secret = !key.empty() || !url_part(state.url, CURLUPART_PASSWORD).empty();
  const bool shows_key = has_secret && state.origin.starts_with("http:");
  state.avoids_proxy = is_near || shows_key;
  if (shows_key && !is_near && !allow_unencrypted) {
    fail_input(
        "the key would go to {} unencrypted; use https://, or add --allow-unencrypted-key if you trust the "
        "network",
        state.origin);
  }
  state.add_header("Content-Type: application/json");
  state.add_header("Expect:");  // or a large body would wait a second for leave to be sent
  if (!key.empty()) state.add_header("Authorization: Bearer " + key);
}

HttpPoster::~HttpPoster() = default;

const std::string& HttpPoster::origin() const { return state_->origin; }

const std::string& HttpPoster::path() const { return state_->path; }

void HttpPoster::post(uint64_t ticket, const std::string& path, std::string body) {
  State& state = *state_;
  CurlHandle handle = open_curl(state.settings);
  CURL* curl = handle.get();
  State::Transfer& transfer = state.transfers[curl] = {std::move(handle), std::move(body), {ticket}};
  curl_url_set(state.url.get(), CURLUPART_PATH, path.c_str(), 0);
  curl_easy_setopt(curl, CURLOPT_URL, url_part(state.url, CURLUPART_URL).c_str());
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, state.headers.get());
  curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(transfer.sent.size()));
  curl_easy_setopt(curl, CURLOPT_POSTFIELDS, transfer.sent.data());
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, state.timeout_milliseconds);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, collect_body);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer.result.body);
  if (state.avoids_proxy) curl_easy_setopt(curl, CURLOPT_PROXY, "");
  if (curl_multi_add_handle(state.multi.get(), curl) != CURLM_OK) fail("libcurl cannot start a request");
}

std::vector<PostResult> HttpPoster::wait(std::chrono::milliseconds longest) {
  CURLM* multi = state_->multi.get();
  int count = 0;
  CURLMcode code = curl_multi_poll(multi, nullptr, 0, static_cast<int>(longest.count()), nullptr);
  if (code == CURLM_OK) code = curl_multi_perform(multi, &count);
  if (code != CURLM_OK) fail("{}: {}", origin(), curl_multi_strerror(code));
  std::vector<PostResult> results;
  while (const CURLMsg* message = curl_multi_info_read(multi, &count))
    results.push_back(state_->finish(message->easy_handle, message->data.result));
  return results;
}

}  // namespace shoal
