// Stands in for pjrt_client.cpp in a build that lacks the PJRT header.
#include "shoal/backends/xla/runtime/client.h"
#include "shoal/base/error.h"

namespace shoal::xla {

Client& open_client(std::string_view device, int64_t /*virtual_devices*/, CardShare /*share*/) {
  fail_input(
      "--device {} needs XLA, and this shoal was built without the PJRT header.\n"
      "scripts/build installs it; with CMake alone, pip install xla-cpu-pjrt and set SHOAL_PJRT_DIR.",
      device);
}

std::unique_ptr<Client> make_target_client(const CudaTarget& /*target*/, int64_t devices) {
  open_client("cuda", devices);
  return nullptr;
}

}  // namespace shoal::xla
