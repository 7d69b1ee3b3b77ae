#include "shoal/server/gate.h"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <array>

#include "shoal/base/strings.h"

namespace shoal::server {
namespace {

// Comparing digests takes a time that tells nothing of the key, not even its length.
bool equal_in_constant_time(std::string_view a, std::string_view b) {
  const auto digest = [](std::string_view text) {
    std::array<unsigned char, SHA256_DIGEST_LENGTH> bytes{};
    SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), bytes.data());
    return bytes;
  };
  return CRYPTO_memcmp(digest(a).data(), digest(b).data(), SHA256_DIGEST_LENGTH) == 0;
}

bool bears_key(std::string_view authorization, std::string_view key) {
  constexpr std::string_view kScheme = "bearer ";
  return ascii_lower(authorization).starts_with(kScheme) &&
         equal_in_constant_time(authorization.substr(kScheme.size()), key);
}

// Whether a Host header is one that no stranger's DNS can have led here.
bool is_own_name(std::string_view host, const Options& options) {
  in6_addr address{};
  if (host.starts_with('[')) {
    return inet_pton(AF_INET6, std::string(host.substr(1, host.find(']') - 1)).c_str(), &address) == 1;
  }
  const std::string name = ascii_lower(host.substr(0, host.find(':')));
  return name == "localhost" || name.ends_with(".localhost") || name == ascii_lower(options.host) ||
         inet_pton(AF_INET, name.c_str(), &address) == 1;
}

openai::Response forbidden(std::string_view header, std::string_view value) {
  return openai::error_response(
      403,
      fmt::format("the {} '{:.200}' is not this server's own; start it with --api-key to accept others",
                  header, value),
      {}, "foreign_site");
}

}  // namespace

std::optional<openai::Response> refusal_of(const RequestHead& head, const Options& options) {
  if (!options.api_key.empty()) {
    const bool is_open = head.path == "/" || head.path == "/health";
    if (is_open || bears_key(head.authorization, options.api_key)) return std::nullopt;
    return openai::error_response(401,
                                  "the API key is missing or wrong; send it as 'Authorization: Bearer KEY'",
                                  {}, "invalid_api_key");
  }
  // Browsers send an Origin with every POST. Other clients of an open server may know it by any name.
  const bool from_browser = !head.origin.empty();
  if ((from_browser || !options.allow_anyone) && !head.host.empty() && !is_own_name(head.host, options))
    return forbidden("Host", head.host);
  if (from_browser && ascii_lower(head.origin) != "http://" + ascii_lower(head.host))
    return forbidden("Origin", head.origin);
  return std::nullopt;
}

}  // namespace shoal::server
