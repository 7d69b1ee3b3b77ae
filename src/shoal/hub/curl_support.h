// What the two clients of libcurl share.
#pragma once

#include <curl/curl.h>

#include <memory>

#include "shoal/hub/hub.h"

namespace shoal {

using CurlHandle = std::unique_ptr<CURL, void (*)(CURL*)>;
using CurlUrl = std::unique_ptr<CURLU, void (*)(CURLU*)>;

// A handle that trusts the settings' certificates.
CurlHandle open_curl(const HubSettings& settings);

// Throws InputError, blaming `setting`, unless the URL is http or https.
CurlUrl parse_http_url(const std::string& url, std::string_view setting);

// Empty if the URL has no such part.
std::string url_part(const CurlUrl& url, CURLUPart which, unsigned flags = 0);

// Throws Error if a transfer failed over the server's certificate, which trying again will not mend.
void check_certificate(CURLcode code, const std::string& origin);

}  // namespace shoal
