// The only file that includes Boost, which is slow to compile.
#include "shoal/server/server.h"

#include <sys/resource.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <set>

#include "shoal/base/error.h"
#include "shoal/base/stopwatch.h"
#include "shoal/openai/service.h"
#include "shoal/server/gate.h"
#include "shoal/server/routes.h"

namespace shoal::server {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using Tcp = asio::ip::tcp;
using ErrorCode = boost::system::error_code;
using openai::error_response;

constexpr size_t kReadBytes = size_t{16} << 10;
constexpr size_t kLargeBodyBytes = size_t{64} << 10;
constexpr auto kTick = std::chrono::milliseconds(100);  // of looking at clocks and at the stop flag
// Closing on unread bytes resets the connection, and the client would lose the response that says why.
constexpr double kLingerSeconds = 2;

class Connection;

// What connections share. Only the server's thread touches it.
struct Site {
  Options options;
  Reporter& reporter;
  // Shared, because the engine may report the end of a cancelled request after the server has gone.
  std::shared_ptr<asio::io_context> io = std::make_shared<asio::io_context>(1);
  // Requests are parsed and tokenised here, in two lanes so that small ones never wait for large ones.
  asio::thread_pool small_requests{2};
  asio::thread_pool large_requests{1};
  openai::Service* service = nullptr;
  std::set<std::shared_ptr<Connection>> connections;
  Traffic traffic;
  size_t held_bytes = 0;
  bool draining = false;
};

// One client. A read is always under way, which is how a hang-up is noticed at any stage.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Site& site, Tcp::socket socket) : site_(site), socket_(std::move(socket)) {}

  void start(std::optional<openai::Response> refusal) {
    ErrorCode ignored;
    socket_.set_option(Tcp::no_delay(true), ignored);
    await_request();
    if (refusal) refuse(std::move(*refusal));
    read();
  }

  void close_if_overdue() {
    if (phase_ == Phase::answering && sending_.empty()) return;  // it is the client that waits
    const bool is_reading = phase_ == Phase::reading;
    const bool is_leaving = phase_ == Phase::lingering || (is_reading && site_.draining);
    const bool is_idle = is_reading && !parser_->got_some();
    if (is_idle && site_.draining) return close();
    if (waited_.seconds() < (is_leaving ? kLingerSeconds : site_.options.client_timeout)) return;
    if (!is_reading || is_idle) return close();
    refuse(error_response(408, "the request took too long to arrive"));
  }

 private:
  enum class Phase : uint8_t { reading, answering, flushing, lingering, closed };

  void await_request() {
    phase_ = Phase::reading;
    waited_ = {};
    is_streaming_ = is_head_ = false;
    parser_.emplace();
    parser_->header_limit(kMostHeadBytes);
    parser_->body_limit(kMostBodyBytes);
  }

  void read() {
    socket_.async_read_some(
        asio::buffer(received_),
        [self = shared_from_this()](ErrorCode error, size_t size) { self->on_read(error, size); });
  }

  void on_read(ErrorCode error, size_t size) {
    if (phase_ == Phase::closed) return;
    if (error == asio::error::eof && phase_ == Phase::flushing) {
      keeps_alive_ = false;
      return;
    }
    if (error) return close();
    if (phase_ == Phase::reading) {
      if (!parser_->got_some()) waited_ = {};
      input_.append(received_.data(), size);
      parse();
    } else if (keeps_alive_) {
      input_.append(received_.data(), size);
      // A client that pipelines more than this sends it again after the close.
      keeps_alive_ = input_.size() <= kMostHeadBytes;
    }
    read();
  }

  void parse() {
    while (phase_ == Phase::reading && !input_.empty()) {
      const bool had_head = parser_->is_header_done();
      ErrorCode error;
      input_.erase(0, parser_->put(asio::buffer(std::as_const(input_)), error));
      hold(parser_->get().body().size());
      if (site_.held_bytes > kMostHeldBytes)
        return refuse(error_response(429, "too many large requests are under way; try again shortly"));
      if (error == http::error::need_more && input_.size() <= kMostHeadBytes) return;
      if (error) return refuse(response_to(error));
      if (!had_head) on_head();
      if (phase_ == Phase::reading && parser_->is_done()) answer();
    }
  }

  static openai::Response response_to(ErrorCode error) {
    if (error == http::error::body_limit)
      return error_response(413, fmt::format("the body is over the limit of {} bytes", kMostBodyBytes));
    if (error == http::error::header_limit || error == http::error::need_more)
      return error_response(400, fmt::format("the headers are over the limit of {} bytes", kMostHeadBytes));
    return error_response(400, "not valid HTTP: " + error.message());
  }

  void on_head() {
    const auto& request = parser_->get();
    path_ = path_of(request.target());
    keeps_alive_ = request.keep_alive() && request.version() == 11;
    can_chunk_ = request.version() == 11;
    is_head_ = request.method() == http::verb::head;
    const Visitor visitor{path_, request[http::field::host], request[http::field::origin],
                          request[http::field::authorization]};
    if (auto refusal = refusal_of(visitor, site_.options)) return refuse(std::move(*refusal));
    if (can_chunk_ && boost::beast::iequals(request[http::field::expect], "100-continue"))
      send("HTTP/1.1 100 Continue\r\n\r\n");
    parser_->eager(true);
  }

  void answer() {
    const http::verb method = parser_->get().method();
    if (method == http::verb::post) return start_post();
    if (method != http::verb::get && !is_head_)
      return respond({error_response(405, "this server takes only GET and POST")});
    site_.traffic.connections = site_.connections.size();
    respond(answer_get(path_, *site_.service, site_.traffic));
  }

  // A callback that any thread may call, and that runs `method` on the server's.
  template <class Argument>
  auto on_this_thread(void (Connection::*method)(const Argument&)) {
    return [io = site_.io, weak = weak_from_this(), method](Argument argument) {
      asio::post(*io, [weak, method, argument = std::move(argument)] {
        const std::shared_ptr<Connection> self = weak.lock();
        if (self && self->phase_ == Phase::answering) ((*self).*method)(argument);
      });
    };
  }

  void start_post() {
    phase_ = Phase::answering;
    cancel_ = {};
    // The lane holds the body weakly, so that of a client who has left is freed without waiting its turn.
    body_ = std::make_shared<const std::string>(std::move(parser_->get().body()));
    const openai::Listener listener{on_this_thread(&Connection::on_chunk),
                                    on_this_thread(&Connection::on_end)};
    asio::post(body_->size() < kLargeBodyBytes ? site_.small_requests : site_.large_requests,
               [service = site_.service, path = path_, weak_body = std::weak_ptr(body_), listener,
                cancel = cancel_.get_token()] {
                 if (const auto body = weak_body.lock()) service->post(path, *body, listener, cancel);
               });
  }

  void on_chunk(const std::string& json) {
    if (unsent_.size() > kMostUnsentBytes) return close();
    if (!std::exchange(is_streaming_, true)) {
      send_head({{}, "text/event-stream"}, can_chunk_ ? "Transfer-Encoding: chunked\r\n" : "");
    }
    send_piece(fmt::format("data: {}\n\n", json));
  }

  void on_end(const openai::Response& response) {
    if (response.status >= 500) site_.reporter.warn(fmt::format("{} failed: {}", path_, response.body));
    if (!is_streaming_) return respond({response});
    if (response.status != 200) send_piece(fmt::format("data: {}\n\n", response.body));
    send_piece("data: [DONE]\n\n");
    send_piece("");
    phase_ = Phase::flushing;
  }

  // The rest of the request will not be read, so the connection cannot be used again.
  void refuse(openai::Response response) {
    keeps_alive_ = false;
    respond({std::move(response)});
  }

  void respond(const Reply& reply) {
    send_head(reply, fmt::format("Content-Length: {}\r\n", reply.response.body.size()));
    if (!is_head_) send(reply.response.body);
    phase_ = Phase::flushing;
  }

  void send_head(const Reply& reply, std::string_view framing) {
    const int status = reply.response.status;
    ++site_.traffic.responses[status];
    if (site_.draining) keeps_alive_ = false;
    const std::string_view reason = http::obsolete_reason(http::int_to_status(status));
    send(fmt::format("HTTP/1.1 {} {}\r\n{}{}{}\r\n", status, reason, headers_of(reply), framing,
                     keeps_alive_ ? "" : "Connection: close\r\n"));
  }

  void send_piece(const std::string& piece) {
    send(can_chunk_ ? fmt::format("{:x}\r\n{}\r\n", piece.size(), piece) : piece);
  }

  void send(std::string_view bytes) {
    unsent_ += bytes;
    if (sending_.empty() && !unsent_.empty()) write();
  }

  void write() {
    if (sending_.empty()) sending_ = std::exchange(unsent_, {});
    waited_ = {};
    socket_.async_write_some(
        asio::buffer(std::as_const(sending_)) + sent_,
        [self = shared_from_this()](ErrorCode error, size_t size) { self->on_written(error, size); });
  }

  void on_written(ErrorCode error, size_t size) {
    if (error || phase_ == Phase::closed) return close();
    sent_ += size;
    if (sent_ == sending_.size()) {
      std::string().swap(sending_);
      sent_ = 0;
    }
    if (!sending_.empty() || !unsent_.empty()) return write();
    if (phase_ == Phase::flushing) on_flushed();
  }

  void on_flushed() {
    drop_request();
    if (keeps_alive_) {
      await_request();
      return parse();
    }
    phase_ = Phase::lingering;
    ErrorCode ignored;
    socket_.shutdown(Tcp::socket::shutdown_send, ignored);
  }

  void hold(size_t bytes) { site_.held_bytes += bytes - std::exchange(held_bytes_, bytes); }

  void drop_request() {
    hold(0);
    body_.reset();
    parser_.reset();
  }

  void close() {
    phase_ = Phase::closed;
    cancel_.request_stop();
    drop_request();
    ErrorCode ignored;
    socket_.close(ignored);
    site_.connections.erase(shared_from_this());
  }

  Site& site_;
  Tcp::socket socket_;
  Phase phase_ = Phase::reading;
  Stopwatch waited_;  // for the client to do its part

  std::array<char, kReadBytes> received_{};
  std::string input_;  // not parsed yet
  std::optional<http::request_parser<http::string_body>> parser_;
  std::string path_;
  std::shared_ptr<const std::string> body_;
  size_t held_bytes_ = 0;
  std::stop_source cancel_;
  bool keeps_alive_ = false;
  bool can_chunk_ = false;
  bool is_head_ = false;
  bool is_streaming_ = false;

  std::string sending_;  // empty unless a write is under way
  size_t sent_ = 0;
  std::string unsent_;  // follows it
};

Tcp::endpoint endpoint_of(asio::io_context& io, const Options& options) {
  ErrorCode error;
  const auto found = Tcp::resolver(io).resolve(options.host, std::to_string(options.port),
                                               Tcp::resolver::numeric_service, error);
  if (error || found.empty())
    fail_input("--host {} is not a known address: {}", options.host, error.message());
  Tcp::endpoint endpoint = *found.begin();
  if (!endpoint.address().is_loopback() && options.api_key.empty() && !options.allow_anyone) {
    fail_input(
        "--host {} lets other machines use the model; set --api-key or SHOAL_API_KEY, or else pass "
        "--allow-anyone",
        options.host);
  }
  return endpoint;
}

// Raises the limit on open files as far as is needed and allowed, and keeps some for saying no.
size_t connections_allowed() {
  constexpr rlim_t kSpareFiles = 64;
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = std::clamp<rlim_t>(kMostConnections + kSpareFiles, files.rlim_cur, files.rlim_max);
  setrlimit(RLIMIT_NOFILE, &files);
  return std::min<size_t>(kMostConnections, files.rlim_cur - std::min(kSpareFiles, files.rlim_cur / 2));
}

}  // namespace

struct Server::State {
  State(const Options& options, Reporter& reporter) : site{options, reporter}, acceptor(*site.io) {}

  void accept() {
    is_accepting = true;
    acceptor.async_accept([this](ErrorCode error, Tcp::socket socket) {
      is_accepting = false;
      if (error) return;  // perhaps out of files: the next tick tries again
      std::optional<openai::Response> refusal;
      if (site.connections.size() >= most_connections) {
        refusal =
            error_response(429, fmt::format("the limit of {} connections is reached", most_connections));
      }
      const auto connection = std::make_shared<Connection>(site, std::move(socket));
      site.connections.insert(connection);
      connection->start(std::move(refusal));
      if (!site.draining) accept();
    });
  }

  void tick(bool should_stop) {
    if (should_stop && !std::exchange(site.draining, true)) {
      acceptor.close();
      site.reporter.info("Stopping once the answers under way are finished");
    }
    if (!is_accepting && !site.draining) accept();
    for (auto next = site.connections.begin(); next != site.connections.end();) {
      const std::shared_ptr<Connection> connection = *next++;
      connection->close_if_overdue();
    }
  }

  Site site;
  Tcp::acceptor acceptor;
  size_t most_connections = connections_allowed();
  bool is_accepting = false;
};

Server::Server(const Options& options, Reporter& reporter)
    : state_(std::make_unique<State>(options, reporter)) {
  const Tcp::endpoint endpoint = endpoint_of(*state_->site.io, options);
  try {
    state_->acceptor = Tcp::acceptor(*state_->site.io, endpoint);
  } catch (const boost::system::system_error& error) {
    fail_input("cannot listen on {} port {}: {}; choose another --port or --host", options.host, options.port,
               error.code().message());
  }
}

Server::~Server() = default;

std::string Server::url() const {
  const Tcp::endpoint endpoint = state_->acceptor.local_endpoint();
  const std::string address = endpoint.address().to_string();
  return fmt::format("http://{}:{}", endpoint.address().is_v6() ? "[" + address + "]" : address,
                     endpoint.port());
}

void Server::run(openai::Service& service, const std::atomic<bool>& stop) {
  Site& site = state_->site;
  site.service = &service;
  // However this ends, no lane may go on using the service.
  const auto join_lanes = [](Site* ended) {
    ended->small_requests.join();
    ended->large_requests.join();
  };
  const std::unique_ptr<Site, decltype(join_lanes)> guard(&site, join_lanes);
  const auto work = asio::make_work_guard(*site.io);
  while (!site.draining || !site.connections.empty()) {
    state_->tick(stop);
    site.io->run_for(kTick);
  }
}

}  // namespace shoal::server
