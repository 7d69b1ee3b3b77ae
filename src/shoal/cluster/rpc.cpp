#include "shoal/cluster/rpc.h"

#include <dlfcn.h>

#include "shoal/base/error.h"
#include "shoal/base/installed.h"

namespace shoal::cluster {

std::unique_ptr<Rpc> open_rpc(const TlsIdentity& identity) {
  constexpr std::string_view kAdvice = "Install libgrpc-dev and build again, as scripts/build does";
  const std::string module = find_installed("libshoal_grpc.so", SHOAL_GRPC_MODULE);
  if (module.empty()) fail_input("a cluster needs gRPC, which this build lacks.\n{}", kAdvice);
  // Never closed: gRPC's threads outlive its streams.
  void* library = ::dlopen(module.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* symbol = library != nullptr ? ::dlsym(library, "shoal_open_rpc_v1") : nullptr;
  if (symbol == nullptr)
    fail_input("a cluster needs gRPC, which does not load ({}).\n{}", ::dlerror(), kAdvice);
  return std::unique_ptr<Rpc>(reinterpret_cast<decltype(&shoal_open_rpc_v1)>(symbol)(identity));
}

}  // namespace shoal::cluster
