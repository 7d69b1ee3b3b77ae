// The place that an export is written to, which never replaces anything that has content.
#pragma once

#include <cstdint>
#include <functional>

#include "shoal/base/files.h"

namespace shoal {

class Destination {
 public:
  enum class Kind : uint8_t { file, folder };

  // Throws InputError unless the path is free, or is an empty one of that kind.
  Destination(const Path& out, Kind kind);

  // `fill` writes a hidden file, or into a hidden folder, which then takes the name. Returns its size.
  // A failure leaves nothing; what a kill leaves is removed by the next export to the same place.
  uint64_t publish(FileSystem& files, const std::function<void(const Path&)>& fill) const;

 private:
  void check_free() const;

  std::string typed_;
  Path path_;  // absolute, with links followed
  Kind kind_;
};

}  // namespace shoal
