#include "shoal/base/installed.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>

namespace shoal {

std::string find_installed(std::string_view name, std::string_view otherwise) {
  // This code is in the program, in libshoal.so or in Python's extension module.
  Dl_info self{};
  std::string file;
  if (::dladdr(reinterpret_cast<void*>(&find_installed), &self) != 0) file = self.dli_fname;
  if (file.find(".so", file.rfind('/') + 1) == std::string::npos) {
    file.resize(4096);
    file.resize(std::max<ssize_t>(::readlink("/proc/self/exe", file.data(), file.size()), 0));
  }
  // From the same folder, bin/, lib/ and lib/ARCHITECTURE/.
  for (const char* way : {"", "../lib/shoal/", "shoal/", "../shoal/"}) {
    std::string near = file.substr(0, file.rfind('/') + 1).append(way).append(name);
    if (near.starts_with('/') && ::access(near.c_str(), R_OK) == 0) return near;
  }
  return std::string(otherwise);
}

}  // namespace shoal
