// A small HTTP server on a free loopback port, answering one request per connection.
#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace shoal::test {

struct MockRequest {
  std::string method;
  std::string path;
  std::string text;  // the request line and the headers

  std::string header(const std::string& name) const;
};

struct MockReply {
  int status = 200;  // 0 hangs up without a word
  std::vector<std::string> headers;
  std::string body;
  size_t hang_up_after = std::string::npos;  // bytes of the body
};

class MockServer {
 public:
  using Handler = std::function<MockReply(const MockRequest&)>;

  explicit MockServer(Handler handler);
  ~MockServer();
  MockServer(const MockServer&) = delete;
  MockServer& operator=(const MockServer&) = delete;

  std::string url() const { return "http://127.0.0.1:" + std::to_string(port_); }

  // The requests since the last call.
  std::vector<MockRequest> take_requests();

 private:
  void answer(int connection);

  Handler handler_;
  int listener_;
  int port_ = 0;
  std::mutex mutex_;
  std::vector<MockRequest> requests_;
  std::thread thread_;
};

}  // namespace shoal::test
