#include "shoal/server/connection.h"

#include <boost/asio/post.hpp>
#include <boost/beast/http/status.hpp>

#include "shoal/openai/service.h"
#include "shoal/server/gate.h"

namespace shoal::server {
namespace {

constexpr size_t kLargeBodyBytes = size_t{64} << 10;
// Closing on unread bytes resets the connection, and the client would lose the response that says why.
constexpr double kLingerSeconds = 2;

}  // namespace

void Connection::start(std::optional<openai::Response> refusal) {
  site_.connections.insert(shared_from_this());
  ErrorCode ignored;
  socket_.set_option(Tcp::no_delay(true), ignored);
  if (refusal) refuse(std::move(*refusal));
  read();
}

void Connection::close_if_overdue() {
  if (phase_ == Phase::answering && sending_.empty()) return;  // it is the client that waits
  const bool is_reading = phase_ == Phase::reading;
  const bool is_idle = is_reading && !reader_.has_begun();
  const bool is_leaving = phase_ == Phase::lingering || (is_reading && site_.draining);
  const bool is_overdue = waited_.seconds() >= (is_leaving ? kLingerSeconds : site_.options.client_timeout);
  if (is_overdue && is_reading && !is_idle) {
    refuse(openai::error_response(408, "the request took too long to arrive"));
  } else if (is_overdue || (is_idle && site_.draining)) {
    close();
  }
}

void Connection::read() {
  socket_.async_read_some(asio::buffer(received_), [self = shared_from_this()](ErrorCode error, size_t size) {
    self->on_read(error, size);
  });
}

void Connection::on_read(ErrorCode error, size_t size) {
  if (phase_ == Phase::closed) return;
  if (error == asio::error::eof && phase_ == Phase::flushing) {
    keeps_alive_ = false;
    return;
  }
  if (error) {
    close();
    return;
  }
  if (phase_ == Phase::reading) {
    if (!reader_.has_begun()) waited_ = {};
    reader_.add({received_.data(), size});
    parse();
  } else if (keeps_alive_) {
    reader_.add({received_.data(), size});
    // A client that pipelines more than this sends it again after the close.
    keeps_alive_ = reader_.unparsed_bytes() <= kMostHeadBytes;
  }
  read();
}

void Connection::parse() {
  using Step = RequestReader::Step;
  while (phase_ == Phase::reading) {
    const Step step = reader_.advance();
    hold(reader_.body_bytes());
    if (site_.held_bytes > kMostHeldBytes) {
      hold(0);  // or the requests that follow would be refused for this one's sake
      refuse(openai::error_response(429, "too many large requests are under way; try again shortly"));
      return;
    }
    if (step == Step::starved) return;
    if (step == Step::fault) refuse(reader_.fault());
    if (step == Step::head) on_head();
    if (step == Step::whole) answer();
  }
}

void Connection::on_head() {
  keeps_alive_ = reader_.head().keeps_alive;
  if (std::optional<openai::Response> refusal = refusal_of(reader_.head(), site_.options)) {
    refuse(std::move(*refusal));
  } else if (reader_.head().awaits_continue) {
    send("HTTP/1.1 100 Continue\r\n\r\n");
  }
}

void Connection::answer() {
  const RequestHead& head = reader_.head();
  if (head.method == "POST") {
    start_post();
  } else if (head.method == "GET" || head.method == "HEAD") {
    site_.traffic.connections = site_.connections.size();
    respond(answer_get(head.path, *site_.service, site_.traffic, site_.options));
  } else {
    respond({openai::error_response(405, "this server takes only GET and POST")});
  }
}

// A callback that any thread may call, and that runs `method` on the server's.
template <class Argument>
auto Connection::on_this_thread(void (Connection::*method)(const Argument&)) {
  return [io = site_.io, weak = weak_from_this(), method](Argument argument) {
    asio::post(*io, [weak, method, argument = std::move(argument)] {
      const std::shared_ptr<Connection> self = weak.lock();
      if (self && self->phase_ == Phase::answering) ((*self).*method)(argument);
    });
  };
}

void Connection::start_post() {
  phase_ = Phase::answering;
  cancel_ = {};
  // The lane holds the body weakly, so that of a client who has left is freed without waiting its turn.
  body_ = std::make_shared<const std::string>(reader_.take_body());
  const openai::Listener listener{on_this_thread(&Connection::on_chunk), on_this_thread(&Connection::on_end)};
  asio::post(body_->size() < kLargeBodyBytes ? site_.small_requests : site_.large_requests,
             [service = site_.service, path = reader_.head().path, weak_body = std::weak_ptr(body_), listener,
              cancel = cancel_.get_token()] {
               if (const auto body = weak_body.lock()) service->post(path, *body, listener, cancel);
             });
}

void Connection::on_chunk(const std::string& json) {
  if (unsent_.size() > kMostUnsentBytes) {
    close();
    return;
  }
  if (!std::exchange(is_streaming_, true))
    send_head({{}, "text/event-stream"}, reader_.head().takes_chunks ? "Transfer-Encoding: chunked\r\n" : "");
  send_piece(fmt::format("data: {}\n\n", json));
}

void Connection::on_end(const openai::Response& response) {
  if (response.status >= 500)
    site_.reporter.warn(fmt::format("{} failed: {}", reader_.head().path, response.body));
  if (!is_streaming_) {
    respond({response});
    return;
  }
  if (response.status != 200) send_piece(fmt::format("data: {}\n\n", response.body));
  send_piece("data: [DONE]\n\n");
  send_piece("");
  phase_ = Phase::flushing;
}

// The rest of the request will not be read, so the connection cannot be used again.
void Connection::refuse(openai::Response response) {
  keeps_alive_ = false;
  respond({std::move(response)});
}

void Connection::respond(const Reply& reply) {
  send_head(reply, fmt::format("Content-Length: {}\r\n", reply.response.body.size()));
  if (reader_.head().method != "HEAD") send(reply.response.body);
  phase_ = Phase::flushing;
}

void Connection::send_head(const Reply& reply, std::string_view framing) {
  const int status = reply.response.status;
  ++site_.traffic.responses[status];
  if (site_.draining) keeps_alive_ = false;
  const std::string_view reason = obsolete_reason(boost::beast::http::int_to_status(status));
  send(fmt::format("HTTP/1.1 {} {}\r\n{}{}{}\r\n", status, reason, headers_of(reply), framing,
                   keeps_alive_ ? "" : "Connection: close\r\n"));
}

void Connection::send_piece(const std::string& piece) {
  send(reader_.head().takes_chunks ? fmt::format("{:x}\r\n{}\r\n", piece.size(), piece) : piece);
}

void Connection::send(std::string_view bytes) {
  unsent_ += bytes;
  if (sending_.empty() && !unsent_.empty()) write();
}

void Connection::write() {
  if (sending_.empty()) sending_ = std::exchange(unsent_, {});
  waited_ = {};
  socket_.async_write_some(
      asio::buffer(std::as_const(sending_)) + sent_,
      [self = shared_from_this()](ErrorCode error, size_t size) { self->on_written(error, size); });
}

void Connection::on_written(ErrorCode error, size_t size) {
  if (error || phase_ == Phase::closed) {
    close();
    return;
  }
  sent_ += size;
  if (sent_ == sending_.size()) {
    std::string().swap(sending_);
    sent_ = 0;
  }
  if (!sending_.empty() || !unsent_.empty()) {
    write();
  } else if (phase_ == Phase::flushing) {
    on_flushed();
  }
}

void Connection::on_flushed() {
  drop_request();
  if (keeps_alive_) {
    phase_ = Phase::reading;
    is_streaming_ = false;
    parse();
    return;
  }
  phase_ = Phase::lingering;
  ErrorCode ignored;
  socket_.shutdown(Tcp::socket::shutdown_send, ignored);
}

void Connection::hold(size_t bytes) { site_.held_bytes += bytes - std::exchange(held_bytes_, bytes); }

void Connection::drop_request() {
  hold(0);
  body_.reset();
  reader_.next();
}

void Connection::close() {
  phase_ = Phase::closed;
  cancel_.request_stop();
  drop_request();
  ErrorCode ignored;
  socket_.close(ignored);
  site_.connections.erase(shared_from_this());
}

}  // namespace shoal::server
