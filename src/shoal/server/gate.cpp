#include "shoal/server/gate.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>

#include "shoal/base/strings.h"

namespace shoal::server {
namespace {

std::string key_digest(std::string_view key) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(reinterpret_cast<const unsigned char*>(key.data()), key.size(),
         reinterpret_cast<unsigned char*>(digest.data()));
  return digest;
}

// Comparing digests takes a time that tells nothing of a key, not even its length.
bool is_known(const std::string& digest, const Options& options) {
  return std::ranges::any_of(options.api_keys, [&](const std::string& key) {
    return CRYPTO_memcmp(digest.data(), key_digest(key).data(), SHA256_DIGEST_LENGTH) == 0;
  });
}

bool is_allowed_origin(const std::string& origin, const Options& options) {
  return !origin.empty() && std::ranges::any_of(options.origins, [&](const std::string& allowed) {
    return allowed == "*" || allowed == ascii_lower(origin);
  });
}

// Whether a Host header is one that no stranger's DNS can have led here.
bool is_own_name(std::string_view host, const Options& options) {
  in6_addr address{};
  if (host.starts_with('[')) {
    return inet_pton(AF_INET6, std::string(host.substr(1, host.find(']') - 1)).c_str(), &address) == 1;
  }
  const std::string name = ascii_lower(host.substr(0, host.find(':')));
  return name == "localhost" || name.ends_with(".localhost") || name == ascii_lower(options.host) ||
         std::ranges::count(options.hosts, name) > 0 || inet_pton(AF_INET, name.c_str(), &address) == 1;
}

serving::Response forbidden(std::string_view header, std::string_view value, const Options& options) {
  const std::string advice =
      options.is_dashboard ? "open the dashboard at the address that it printed"
                           : fmt::format("start it with --allow-{} to accept that", ascii_lower(header));
  return serving::error_response(
      403, fmt::format("the {} '{:.200}' is not this server's own; {}", header, value, advice), {},
      "foreign_site");
}

}  // namespace

std::optional<serving::Response> refusal_of(const RequestHead& head, const Options& options) {
  // Browsers send an Origin with every POST. Other clients of an open server may know it by any name.
  const bool from_browser = !head.origin.empty();
  const bool is_allowed = is_allowed_origin(head.origin, options);
  if (!options.api_keys.empty()) {
    if (head.method == "OPTIONS" && from_browser)
      return is_allowed ? std::nullopt : std::optional(forbidden("Origin", head.origin, options));
    const bool is_open = head.path == "/" || head.path == "/health";
    if (is_open || is_known(caller_of(head, options), options)) return std::nullopt;
    return serving::error_response(
        401, "the API key is missing or wrong; send it as 'Authorization: Bearer KEY' or 'x-api-key: KEY'",
        {}, "invalid_api_key");
  }
  const bool needs_own_name = !options.allow_anyone || (from_browser && !is_allowed);
  if (needs_own_name && !head.host.empty() && !is_own_name(head.host, options))
    return forbidden("Host", head.host, options);
  const std::string origin = ascii_lower(head.origin);
  const std::string host = ascii_lower(head.host);
  if (from_browser && !is_allowed && origin != "http://" + host && origin != "https://" + host)
    return forbidden("Origin", head.origin, options);
  return std::nullopt;
}

std::string caller_of(const RequestHead& head, const Options& options) {
  constexpr std::string_view kScheme = "bearer ";
  if (!ascii_lower(head.authorization).starts_with(kScheme)) return key_digest(head.api_key);
  const std::string bearer = key_digest(std::string_view(head.authorization).substr(kScheme.size()));
  return options.api_keys.empty() || is_known(bearer, options) ? bearer : key_digest(head.api_key);
}

std::string cors_headers(const RequestHead& head, const Options& options) {
  if (!is_allowed_origin(head.origin, options)) return {};
  std::string lines = fmt::format(
      "Access-Control-Allow-Origin: {}\r\nAccess-Control-Expose-Headers: Retry-After\r\nVary: Origin\r\n",
      head.origin);
  if (head.method != "OPTIONS") return lines;
  return lines + fmt::format(
                     "Access-Control-Allow-Methods: GET, POST, DELETE\r\nAccess-Control-Allow-Headers: {}\r\n"
                     "Access-Control-Allow-Private-Network: true\r\nAccess-Control-Max-Age: 600\r\n",
                     head.asked_headers);
}

}  // namespace shoal::server
