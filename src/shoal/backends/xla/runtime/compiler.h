// Compiles each distinct module once, and keeps the results on disk for later runs.
#pragma once

#include <map>

#include "shoal/backends/xla/runtime/client.h"

namespace shoal::xla {

// SHOAL_XLA_CACHE, or else "xla" in shoal's cache folder. Empty for no cache.
Path default_program_cache();

class Compiler {
 public:
  // A cache that cannot be read or written only costs time.
  Compiler(Client& client, Range devices, Path cache);

  Executable& compiled(std::string_view module);

  int64_t compilations() const { return compilations_; }
  int64_t loads() const { return loads_; }

 private:
  std::unique_ptr<Executable> load(const Path& file);
  void store(const Path& file, const Executable& executable) const;

  Client& client_;
  Range devices_;
  Path cache_;
  uint64_t setting_;  // a checksum of all but the module that the result depends on
  std::map<std::string, std::unique_ptr<Executable>> executables_;
  int64_t compilations_ = 0;
  int64_t loads_ = 0;
};

}  // namespace shoal::xla
