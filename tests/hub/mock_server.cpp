#include "hub/mock_server.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <sstream>
#include <utility>

#include "shoal/base/error.h"

namespace shoal::test {

std::string MockRequest::header(const std::string& name) const {
  const size_t found = text.find("\n" + name + ": ");
  if (found == std::string::npos) return "";
  const size_t start = found + name.size() + 3;
  return text.substr(start, text.find('\r', start) - start);
}

MockServer::MockServer(Handler handler)
    : handler_(std::move(handler)), listener_(::socket(AF_INET, SOCK_STREAM, 0)) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof(address);
  if (::bind(listener_, generic, size) != 0 || ::listen(listener_, 8) != 0 ||
      ::getsockname(listener_, generic, &size) != 0) {
    fail("cannot listen on loopback");
  }
  port_ = ntohs(address.sin_port);
  thread_ = std::thread([this] {
    for (int connection = 0; (connection = ::accept(listener_, nullptr, nullptr)) >= 0; ::close(connection)) {
      answer(connection);
    }
  });
}

MockServer::~MockServer() {
  ::shutdown(listener_, SHUT_RDWR);
  thread_.join();
  ::close(listener_);
}

std::vector<MockRequest> MockServer::take_requests() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(requests_, {});
}

void MockServer::answer(int connection) {
  MockRequest request;
  for (char c = 0; !request.text.ends_with("\r\n\r\n"); request.text += c) {
    if (::read(connection, &c, 1) != 1) return;
  }
  std::istringstream(request.text) >> request.method >> request.path;
  const std::scoped_lock lock(mutex_);
  requests_.push_back(request);
  const MockReply reply = handler_(request);
  if (reply.status == 0) return;

  std::string text = fmt::format("HTTP/1.1 {} X\r\nConnection: close\r\nContent-Length: {}\r\n", reply.status,
                                 reply.body.size());
  for (const std::string& header : reply.headers) text += header + "\r\n";
  text += "\r\n";
  if (request.method != "HEAD") text += reply.body.substr(0, reply.hang_up_after);
  ::send(connection, text.data(), text.size(), MSG_NOSIGNAL);
}

}  // namespace shoal::test
