// A recipe's model behind HTTP.
#pragma once

#include "shoal/jobs/served_model.h"
#include "shoal/server/server.h"

namespace shoal {

class ModelServer {
 public:
  // Takes the port first, so that a fault in the address is found before a long load.
  ModelServer(const Recipe& recipe, Reporter& reporter, const std::shared_ptr<Deployment>& deployment = {});

  std::string url() const { return server_.url(); }
  std::vector<std::string> names() const { return model_.names(); }

  // Returns once `stop` is set and the requests under way have been answered. Throws FileChanged, within
  // a second or so, if another program changes the weights.
  void run(const std::atomic<bool>& stop);

 private:
  std::shared_ptr<Deployment> deployment_;
  server::Server server_;
  ServedModel model_;
};

}  // namespace shoal
