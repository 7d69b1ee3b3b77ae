// Where a launched rank runs.
#pragma once

#include <string>
#include <vector>

#include "shoal/comm/wire.h"

namespace shoal {

struct RankPlace {
  std::string host;     // its name
  std::string address;  // that carries its tensors
  int64_t process = 0;
  std::string machine;    // equal for ranks under one kernel, whatever their containers are called
  std::vector<int> cpus;  // that it may run on, in order

  static RankPlace of_this_process(std::string address);
  static RankPlace read(WireReader& reader);
  void write(WireWriter& writer) const;

  bool shares_cores_with(const RankPlace& other) const;
};

}  // namespace shoal
