// What a build without Gloo has in place of gloo_links.cpp.
#include "shoal/comm/launch/process_links.h"

namespace shoal {

// NOLINTNEXTLINE(performance-unnecessary-value-param)
std::shared_ptr<ProcessLinks> link_processes(const LaunchEnvironment& launch, ProcessOptions /*options*/) {
  fail_input(
      "this is rank {} of {} processes, but shoal was built without Gloo: install libgloo-dev and build it "
      "again, or run it with --mesh and no launcher",
      launch.rank, launch.size);
}

}  // namespace shoal
