// The HTTP server. One thread moves all bytes and never waits for a client or for the engine.
#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "shoal/base/reporter.h"
#include "shoal/server/options.h"

namespace shoal::serving {
class Service;
}  // namespace shoal::serving

namespace shoal::server {

class Server {
 public:
  // Takes the port; clients wait until run(). Throws InputError if the address is unknown or in use, or is
  // beyond loopback with neither a key nor `allow_anyone`.
  Server(const Options& options, Reporter& reporter);
  ~Server();

  // "http://127.0.0.1:8000"
  std::string url() const;

  // Serves until `stop` is set, then refuses new clients and returns when the others have their answers.
  void run(serving::Service& service, const std::atomic<bool>& stop);
  // The same without a model: only the cluster's page, and Options::cluster, which that draws.
  void run_dashboard(const std::atomic<bool>& stop);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace shoal::server
