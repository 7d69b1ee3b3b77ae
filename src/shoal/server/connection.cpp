#include "shoal/server/connection.h"

#include <malloc.h>

#include <boost/asio/post.hpp>
#include <boost/beast/http/status.hpp>

#include "shoal/server/gate.h"
#include "shoal/serving/service.h"

namespace shoal::server {
namespace {

constexpr size_t kLargeBodyBytes = size_t{64} << 10;
// Closing on unread bytes resets the connection, and the client would lose the response that says why.
constexpr double kLingerSeconds = 2;
// Proxies give up on a response that is silent for long, as it is in a queue or during a long prompt.
constexpr double kKeepAliveSeconds = 2;

serving::Response no_memory() {
  return serving::error_response(429, "other requests hold the memory that this one needs; try again shortly",
                                 {}, "memory_full");
}

}  // namespace

Connection::Connection(Site& site, Tcp::socket socket)
    : site_(site), socket_(std::move(socket)), memory_(site.memory) {}

void Connection::start(std::optional<serving::Response> refusal) {
  site_.connections.insert(shared_from_this());
  ErrorCode ignored;
  socket_.set_option(Tcp::no_delay(true), ignored);
  socket_.non_blocking(true, ignored);
  if (!refusal && !memory_.try_resize(held_bytes())) refusal = no_memory();
  if (refusal) refuse(std::move(*refusal));
  read();
}

void Connection::tick() {
  if (phase_ == Phase::answering && outbox_.empty()) {  // it is the client that waits
    if (is_streaming_ && waited_.seconds() >= kKeepAliveSeconds) send_piece(": keep-alive\n\n");
    return;
  }
  const bool is_reading = phase_ == Phase::reading;
  const bool is_idle = is_reading && !reader_.has_begun();
  const bool is_leaving = phase_ == Phase::lingering || (is_reading && site_.draining);
  const bool is_overdue = waited_.seconds() >= (is_leaving ? kLingerSeconds : site_.options.client_timeout);
  if (is_overdue && is_reading && !is_idle) {
    refuse(serving::error_response(408, "the request took too long to arrive"));
  } else if (is_overdue || (is_idle && site_.draining)) {
    close();
  }
}

void Connection::read() {
  socket_.async_wait(Tcp::socket::wait_read,
                     [self = shared_from_this()](ErrorCode error) { self->on_readable(error); });
}

void Connection::on_readable(ErrorCode error) {
  if (phase_ == Phase::closed) return;
  const size_t size = error ? 0 : socket_.read_some(asio::buffer(site_.received), error);
  if (error == asio::error::would_block) {
    read();
    return;
  }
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
    reader_.add({site_.received.data(), size});
    parse();
  } else if (keeps_alive_) {
    reader_.add({site_.received.data(), size});
    // A client that pipelines more than this sends it again after the close.
    keeps_alive_ = reader_.unparsed_bytes() <= kMostHeadBytes && memory_.try_resize(held_bytes());
  }
  read();
}

void Connection::parse() {
  using Step = RequestReader::Step;
  while (phase_ == Phase::reading) {
    const Step step = reader_.advance();
    if (step != Step::fault && !memory_.try_resize(held_bytes())) {
      const uint64_t most = site_.memory->largest_lease();
      refuse(
          held_bytes() <= most
              ? no_memory()
              : serving::error_response(
                    413, fmt::format(
                             "the body is over the {} bytes that the server's --memory leaves for a request",
                             most)));
      drop_request();  // or the requests that follow would be refused for this one's sake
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
  if (std::optional<serving::Response> refusal = refusal_of(reader_.head(), site_.options)) {
    refuse(std::move(*refusal));
  } else if (reader_.head().awaits_continue) {
    send("HTTP/1.1 100 Continue\r\n\r\n");
  }
}

void Connection::answer() {
  if (site_.service == nullptr) {
    respond(answer_for_dashboard(reader_.head(), site_.options));
    return;
  }
  if (reader_.head().method == "POST") {
    const std::optional<Reply> refusal = outage_reply(site_.options);
    refusal ? respond(*refusal) : start_post();
    return;
  }
  site_.traffic.connections = site_.connections.size();
  respond(answer_at_once(reader_.head(), *site_.service, site_.traffic, site_.options));
}

// A callback that any thread may call, and that runs `method` on the server's.
template <class Argument>
auto Connection::on_this_thread(void (Connection::*method)(Argument)) {
  return [io = site_.io, weak = weak_from_this(), method](Argument argument) {
    asio::post(*io, [weak, method, argument = std::move(argument)]() mutable {
      const std::shared_ptr<Connection> self = weak.lock();
      if (self && self->phase_ == Phase::answering) ((*self).*method)(std::move(argument));
    });
  };
}

void Connection::start_post() {
  phase_ = Phase::answering;
  cancel_ = {};
  // The lane holds the body weakly, so that of a client who has left is freed without waiting its turn.
  body_ = std::make_shared<const std::string>(reader_.take_body());
  const std::string& path = reader_.head().path;
  const bool is_large = body_->size() >= kLargeBodyBytes || path == serving::kLoadAdapterRoute ||
                        path == serving::kDropAdapterRoute;
  const serving::Listener listener{on_this_thread(&Connection::on_events),
                                   on_this_thread(&Connection::on_end)};
  asio::post(is_large ? site_.large_requests : site_.small_requests,
             [service = site_.service, path, weak_body = std::weak_ptr(body_), listener,
              cancel = cancel_.get_token(), is_large, caller = caller_of(reader_.head(), site_.options)] {
               if (const auto body = weak_body.lock()) service->post(path, *body, listener, cancel, caller);
               // Its lease has ended, so what it freed must leave the resident set too.
               if (is_large) ::malloc_trim(0);
             });
}

void Connection::on_events(std::string events) {
  if (!std::exchange(is_streaming_, true)) {
    body_.reset();
    send_head({{}, "text/event-stream"}, reader_.head().takes_chunks ? "Transfer-Encoding: chunked\r\n" : "");
  }
  // A client that keeps up has only the head, or what came a moment ago, still to read.
  constexpr size_t kTrailingBytes = size_t{16} << 10;
  if (outbox_bytes_ > kMostUnsentBytes ||
      (outbox_bytes_ > kTrailingBytes && !memory_.try_resize(held_bytes() + events.size()))) {
    close();
  } else if (!events.empty()) {
    send_piece(std::move(events));
  }
}

void Connection::on_end(serving::Response response) {
  if (response.status >= 500)
    site_.reporter.warn(fmt::format("{} failed: {}", reader_.head().path, response.body));
  if (!is_streaming_) {
    respond({std::move(response)});
    return;
  }
  send_piece("");
  phase_ = Phase::flushing;
  if (outbox_.empty()) on_flushed();
}

// The rest of the request will not be read, so the connection cannot be used again.
void Connection::refuse(serving::Response response) {
  keeps_alive_ = false;
  respond({std::move(response)});
}

void Connection::respond(Reply reply) {
  reply.response = serving::in_shape_for(reader_.head().path, std::move(reply.response));
  send_head(reply, fmt::format("Content-Length: {}\r\n", reply.response.body.size()));
  if (reader_.head().method != "HEAD") send(std::move(reply.response.body));
  phase_ = Phase::flushing;
}

void Connection::send_head(const Reply& reply, std::string_view framing) {
  const int status = reply.response.status;
  ++site_.traffic.responses[status];
  if (site_.draining) keeps_alive_ = false;
  const std::string_view reason = obsolete_reason(boost::beast::http::int_to_status(status));
  send(fmt::format("HTTP/1.1 {} {}\r\n{}{}{}{}\r\n", status, reason, headers_of(reply),
                   cors_headers(reader_.head(), site_.options), framing,
                   keeps_alive_ ? "" : "Connection: close\r\n"));
}

void Connection::send_piece(std::string piece) {
  if (reader_.head().takes_chunks) piece.insert(0, fmt::format("{:x}\r\n", piece.size())).append("\r\n");
  send(std::move(piece));
}

// Small pieces are joined, to save writes. Large ones are never copied.
void Connection::send(std::string bytes) {
  if (bytes.empty()) return;
  outbox_bytes_ += bytes.size();
  memory_.resize(held_bytes());
  if (outbox_.size() > 1 && outbox_.back().size() + bytes.size() < kLargeBodyBytes) {
    outbox_.back() += bytes;
    return;
  }
  outbox_.push_back(std::move(bytes));
  if (outbox_.size() == 1) write();
}

void Connection::write() {
  waited_ = {};
  socket_.async_write_some(
      asio::buffer(std::as_const(outbox_.front())) + sent_,
      [self = shared_from_this()](ErrorCode error, size_t size) { self->on_written(error, size); });
}

void Connection::on_written(ErrorCode error, size_t size) {
  if (error || phase_ == Phase::closed) {
    close();
    return;
  }
  sent_ += size;
  if (sent_ == outbox_.front().size()) {
    outbox_bytes_ -= std::exchange(sent_, 0);
    outbox_.pop_front();
    memory_.resize(held_bytes());
  }
  if (!outbox_.empty()) {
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

size_t Connection::held_bytes() const {
  constexpr size_t kOwnBytes = 2048;
  return kOwnBytes + reader_.bytes() + (body_ ? body_->size() : 0) + outbox_bytes_;
}

void Connection::drop_request() {
  body_.reset();
  reader_.next();
  memory_.resize(held_bytes());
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
