// One client's socket, from its first request to its close.
#pragma once

#include <array>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/thread_pool.hpp>
#include <list>
#include <memory>
#include <optional>
#include <set>
#include <stop_token>

#include "shoal/base/reporter.h"
#include "shoal/base/stopwatch.h"
#include "shoal/server/options.h"
#include "shoal/server/request_reader.h"
#include "shoal/server/routes.h"
#include "shoal/serving/memory_budget.h"

namespace shoal::server {

namespace asio = boost::asio;
using Tcp = asio::ip::tcp;
using ErrorCode = boost::system::error_code;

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
  serving::Service* service = nullptr;  // a dashboard has none
  std::shared_ptr<serving::MemoryBudget> memory;
  std::set<std::shared_ptr<Connection>> connections;
  Traffic traffic;
  std::array<char, size_t{16} << 10> received{};  // from whichever connection was read last
  bool draining = false;
};

// A read is always under way, which is how a hang-up is noticed at any stage.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Site& site, Tcp::socket socket);

  // Stays among the site's connections until it closes. With a `refusal`, that is all the client gets.
  void start(std::optional<serving::Response> refusal);
  // Closes it if the client is overdue, and keeps a silent stream alive.
  void tick();

 private:
  enum class Phase : uint8_t { reading, answering, flushing, lingering, closed };

  void read();
  void on_readable(ErrorCode error);
  void parse();
  void on_head();
  void answer();

  template <class Argument>
  auto on_this_thread(void (Connection::*method)(Argument));
  void start_post();
  void on_events(std::string events);
  void on_end(serving::Response response);

  void refuse(serving::Response response);
  void respond(Reply reply);
  void send_head(const Reply& reply, std::string_view framing);
  void send_piece(std::string piece);
  void send(std::string bytes);
  void write();
  void on_written(ErrorCode error, size_t size);
  void on_flushed();

  size_t held_bytes() const;
  void drop_request();
  void close();

  Site& site_;
  Tcp::socket socket_;
  Phase phase_ = Phase::reading;
  Stopwatch waited_;  // for the client to do its part

  serving::Lease memory_;
  RequestReader reader_;
  std::shared_ptr<const std::string> body_;
  std::stop_source cancel_;
  bool keeps_alive_ = false;
  bool is_streaming_ = false;

  std::list<std::string> outbox_;  // while it has any, its first is being written
  size_t sent_ = 0;                // of the first
  size_t outbox_bytes_ = 0;
};

}  // namespace shoal::server
