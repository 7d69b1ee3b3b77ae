#include "shoal/server/routes.h"

#include <fmt/format.h>

#include "shoal/server/gate.h"
#include "shoal/serving/metrics.h"
#include "shoal/serving/service.h"

namespace shoal::server {
namespace {

constexpr std::string_view kPageType = "text/html; charset=utf-8";
constexpr std::string_view kChatPage =
#include "chat_page.inc"
    ;
constexpr std::string_view kDashboardPage =
#include "dashboard_page.inc"
    ;

std::string traffic_metrics(const Traffic& traffic) {
  std::string text = serving::gauge("http_connections", "Open connections", traffic.connections);
  text += serving::metric_head("http_responses_total", "counter", "Responses begun, by status");
  for (const auto& [status, count] : traffic.responses) {
    text += fmt::format("shoal_http_responses_total{{status=\"{}\"}} {}\n", status, count);
  }
  return text;
}

}  // namespace

std::optional<Reply> outage_reply(const Options& options) {
  const std::string why = options.outage ? options.outage() : "";
  if (why.empty()) return std::nullopt;
  return Reply{serving::error_response(503, "the model cannot be run just now: " + why)};
}

Reply answer_at_once(const RequestHead& head, const serving::Service& service, const Traffic& traffic,
                     const Options& options) {
  const std::string& path = head.path;
  if (head.method == "OPTIONS") return {};
  if (head.method == "DELETE") return {service.answer(head.method, path, caller_of(head, options))};
  if (head.method != "GET" && head.method != "HEAD")
    return {serving::error_response(405, "this server takes only GET, POST and DELETE")};
  if (path == "/") return {{200, std::string(kChatPage)}, kPageType};
  if (path == "/health") return outage_reply(options).value_or(Reply{{200, R"({"status":"ok"})"}});
  if (path == "/cluster") return {{200, options.cluster ? options.cluster() : R"({"nodes":[]})"}};
  if (path == "/metrics")
    return {{200, service.metrics() + traffic_metrics(traffic)}, "text/plain; version=0.0.4; charset=utf-8"};
  return {service.answer("GET", path, caller_of(head, options))};
}

Reply answer_for_dashboard(const RequestHead& head, const Options& options) {
  if (head.method != "GET" && head.method != "HEAD")
    return {.response = serving::error_response(405, "the dashboard takes only GET"), .methods = "GET, HEAD"};
  if (head.path == "/") return {{200, std::string(kDashboardPage)}, kPageType};
  if (head.path == "/cluster") return {{200, options.cluster()}};
  return {serving::error_response(404, "the dashboard has only / and /cluster")};
}

std::string headers_of(const Reply& reply) {
  std::string lines = fmt::format(
      "Content-Type: {}\r\nCache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\n", reply.type);
  if (reply.type == kPageType) {
    // Trusted types make the browser refuse to turn any string into markup.
    lines +=
        "Content-Security-Policy: default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
        "img-src data:; connect-src 'self'; frame-ancestors 'none'; require-trusted-types-for 'script'\r\n";
  }
  if (reply.response.status == 401) lines += "WWW-Authenticate: Bearer\r\n";
  if (reply.response.status == 405) lines += fmt::format("Allow: {}\r\n", reply.methods);
  if (reply.response.status == 429) lines += "Retry-After: 1\r\n";
  return lines;
}

}  // namespace shoal::server
