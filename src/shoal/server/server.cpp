#include "shoal/server/server.h"

#include <malloc.h>
#include <sys/resource.h>

#include <boost/asio/executor_work_guard.hpp>

#include "shoal/base/error.h"
#include "shoal/server/connection.h"
#include "shoal/serving/service.h"

namespace shoal::server {
namespace {

constexpr auto kTick = std::chrono::milliseconds(100);  // of looking at clocks and at the stop flag

Tcp::endpoint endpoint_of(asio::io_context& io, const Options& options) {
  ErrorCode error;
  const auto found = Tcp::resolver(io).resolve(options.host, std::to_string(options.port),
                                               Tcp::resolver::numeric_service, error);
  if (error || found.empty())
    fail_input("--host {} is not a known address: {}", options.host, error.message());
  Tcp::endpoint endpoint = *found.begin();
  if (!endpoint.address().is_loopback() && options.api_keys.empty() && !options.allow_anyone) {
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
      std::optional<serving::Response> refusal;
      if (site.connections.size() >= most_connections) {
        refusal = serving::error_response(
            429, fmt::format("the limit of {} connections is reached", most_connections));
      }
      std::make_shared<Connection>(site, std::move(socket))->start(std::move(refusal));
      if (!site.draining) accept();
    });
  }

  void tick(bool should_stop) {
    if (should_stop && !std::exchange(site.draining, true)) {
      acceptor.close();
      if (site.service != nullptr) site.reporter.info("Stopping once the answers under way are finished");
    }
    if (!is_accepting && !site.draining) accept();
    for (auto next = site.connections.begin(); next != site.connections.end();) {
      const std::shared_ptr<Connection> connection = *next++;
      connection->tick();
    }
  }

  void serve(const std::atomic<bool>& stop) {
    const auto work = asio::make_work_guard(*site.io);
    while (!site.draining || !site.connections.empty()) {
      tick(stop);
      site.io->run_for(kTick);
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
    fail_input("cannot listen on {} port {}: {}; choose another --port{}", options.host, options.port,
               error.code().message(), options.is_dashboard ? "" : " or --host");
  }
}

Server::~Server() = default;

std::string Server::url() const {
  const Tcp::endpoint endpoint = state_->acceptor.local_endpoint();
  const std::string address = endpoint.address().to_string();
  return fmt::format("http://{}:{}", endpoint.address().is_v6() ? "[" + address + "]" : address,
                     endpoint.port());
}

void Server::run(serving::Service& service, const std::atomic<bool>& stop) {
  Site& site = state_->site;
  site.service = &service;
  site.memory = service.memory();
  // Otherwise what one large request freed stays with its thread, and the next thread takes as much again.
  ::mallopt(M_MMAP_THRESHOLD, 128 << 10);
  ::mallopt(M_ARENA_MAX, 1);
  // However this ends, no lane may go on using the service.
  const auto join_lanes = [](Site* ended) {
    ended->small_requests.join();
    ended->large_requests.join();
  };
  const std::unique_ptr<Site, decltype(join_lanes)> guard(&site, join_lanes);
  state_->serve(stop);
}

void Server::run_dashboard(const std::atomic<bool>& stop) {
  constexpr uint64_t kClientBytes = uint64_t{64} << 20;
  state_->site.memory = std::make_shared<serving::MemoryBudget>(kClientBytes);
  state_->serve(stop);
}

}  // namespace shoal::server
