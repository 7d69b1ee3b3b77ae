#include "shoal/cluster/rpc.h"

#include <dlfcn.h>
#include <unistd.h>

#include "shoal/base/error.h"

namespace shoal::cluster {
namespace {

// Near the program or library that holds this code if it was installed with it, else where the build left
// it.
std::string find_grpc_module() {
  Dl_info self{};
  std::string file;
  if (::dladdr(reinterpret_cast<void*>(&open_rpc), &self) != 0) file = self.dli_fname;
  if (file.find(".so") == std::string::npos) {
    file.resize(4096);
    file.resize(std::max<ssize_t>(::readlink("/proc/self/exe", file.data(), file.size()), 0));
  }
  // From the same folder, bin/, lib/ and lib/ARCHITECTURE/.
  for (const char* way : {"", "../lib/shoal/", "shoal/", "../shoal/"}) {
    std::string near = file.substr(0, file.rfind('/') + 1) + way + "libshoal_grpc.so";
    if (near.starts_with('/') && ::access(near.c_str(), R_OK) == 0) return near;
  }
  return SHOAL_GRPC_MODULE;
}

}  // namespace

std::unique_ptr<Rpc> open_rpc(const TlsIdentity& identity) {
  constexpr std::string_view kAdvice = "Install libgrpc-dev and build again, as scripts/build does";
  const std::string module = find_grpc_module();
  if (module.empty()) fail_input("a cluster needs gRPC, which this build lacks.\n{}", kAdvice);
  // Never closed: gRPC's threads outlive its streams.
  void* library = ::dlopen(module.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* symbol = library != nullptr ? ::dlsym(library, "shoal_open_rpc_v1") : nullptr;
  if (symbol == nullptr)
    fail_input("a cluster needs gRPC, which does not load ({}).\n{}", ::dlerror(), kAdvice);
  return std::unique_ptr<Rpc>(reinterpret_cast<decltype(&shoal_open_rpc_v1)>(symbol)(identity));
}

}  // namespace shoal::cluster
