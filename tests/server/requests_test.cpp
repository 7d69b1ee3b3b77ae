#include <gtest/gtest.h>

#include "shoal/server/gate.h"
#include "shoal/server/request_reader.h"

namespace shoal::server {
namespace {

// "METHOD path body;" for each request, and the status of a fault.
std::string requests_in(std::string_view bytes, size_t piece) {
  using Step = RequestReader::Step;
  RequestReader reader;
  std::string found;
  for (size_t at = 0; at < bytes.size(); at += piece) {
    reader.add(bytes.substr(at, piece));
    for (Step step = reader.advance(); step != Step::starved; step = reader.advance()) {
      if (step == Step::fault) return found + std::to_string(reader.fault().status);
      if (step == Step::head) continue;
      found += fmt::format("{} {} {};", reader.head().method, reader.head().path, reader.take_body());
      reader.next();
    }
  }
  return found;
}

TEST(RequestReaderTest, ReadsTheSameInAnyPieces) {
  const std::string bytes =
      "GET /a%2Fb%2?c=d HTTP/1.1\r\nHost: x\r\n\r\n"
      "POST /e HTTP/1.1\r\nContent-Length: 3\r\n\r\none"
      "POST /f HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nt\r\n2\r\nwo\r\n0\r\n\r\n"
      "nonsense\r\n\r\n";
  for (size_t piece = 1; piece <= bytes.size(); ++piece)
    EXPECT_EQ(requests_in(bytes, piece), "GET /a/b%2 ;POST /e one;POST /f two;400") << piece;
}

TEST(RequestReaderTest, LimitsHoldHoweverTheBytesArrive) {
  const std::string start = "POST / HTTP/1.1\r\n";
  std::string head = start;
  while (head.size() <= kMostHeadBytes) head += "Header: 1234567\r\n";
  for (const size_t piece : {start.size(), size_t{1000}, head.size()})
    EXPECT_EQ(requests_in(head, piece), "400");

  EXPECT_EQ(requests_in(fmt::format("{}Content-Length: {}\r\n\r\n", start, kMostBodyBytes + 1), 100), "413");
  const std::string chunked = start + "Transfer-Encoding: chunked\r\n\r\n";
  const std::string half =
      fmt::format("{:x}\r\n{}\r\n", kMostBodyBytes / 2, std::string(kMostBodyBytes / 2, 'x'));
  EXPECT_EQ(requests_in(chunked + half + half + "1\r\nx\r\n", 1 << 20), "413");
  EXPECT_EQ(requests_in(chunked + "1;" + std::string(kMostHeadBytes, 'x'), 1000), "400");
}

int status_at_gate(const RequestHead& head, const Options& options = {}) {
  return refusal_of(head, options).value_or(serving::Response{}).status;
}

TEST(GateTest, AKeyGuardsAllButThePageAndHealth) {
  const Options keyed{.api_keys = {"other", "secret"}};
  EXPECT_EQ(status_at_gate({.path = "/"}, keyed), 200);
  EXPECT_EQ(status_at_gate({.path = "/health"}, keyed), 200);
  EXPECT_EQ(status_at_gate({.path = "/metrics", .host = "any.test", .authorization = "bearer secret"}, keyed),
            200);
  EXPECT_EQ(status_at_gate({.path = "/metrics", .api_key = "other"}, keyed), 200);
  for (const char* wrong : {"", "secret", "Bearer", "Bearer secre", "Bearer secrets", "Bearer SECRET"})
    EXPECT_EQ(status_at_gate({.path = "/metrics", .authorization = wrong}, keyed), 401) << wrong;
}

TEST(GateTest, WithoutAKeyOtherSitesAreKeptOut) {
  for (const char* host : {"127.0.0.1:8000", "LocalHost", "[::1]:8000", ""})
    EXPECT_EQ(status_at_gate({.host = host}), 200);
  EXPECT_EQ(status_at_gate({.host = "localhost:1", .origin = "http://localhost:1"}), 200);
  EXPECT_EQ(status_at_gate({.host = "localhost:1", .origin = "http://localhost:2"}), 403);
  EXPECT_EQ(status_at_gate({.host = "localhost", .origin = "null"}), 403);
  EXPECT_EQ(status_at_gate({.host = "localhost.other.test"}), 403);

  const Options open{.allow_anyone = true};
  EXPECT_EQ(status_at_gate({.host = "desk.test"}, open), 200);
  EXPECT_EQ(status_at_gate({.host = "other.test", .origin = "http://other.test"}, open), 403);
}

TEST(GateTest, OnlyTheNamedOriginsAndHostsAreLetIn) {
  const Options options{.origins = {"https://app.test"}, .hosts = {"host.docker.internal"}};
  EXPECT_EQ(status_at_gate({.host = "Host.Docker.Internal:8000"}, options), 200);
  EXPECT_EQ(status_at_gate({.host = "host.docker.internal.other.test"}, options), 403);
  EXPECT_EQ(status_at_gate({.host = "localhost", .origin = "https://app.test"}, options), 200);
  for (const char* origin :
       {"http://app.test", "https://app.test:1", "https://app.test.other.test", "null"}) {
    EXPECT_EQ(status_at_gate({.host = "localhost", .origin = origin}, options), 403) << origin;
    EXPECT_EQ(cors_headers({.origin = origin}, options), "");
  }
}

}  // namespace
}  // namespace shoal::server
