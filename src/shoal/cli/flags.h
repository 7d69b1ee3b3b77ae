// What help and completion know of a command's flags.
#pragma once

#include <string>
#include <vector>

namespace shoal {

struct Flag {
  std::vector<std::string> names;  // each that may be typed, as "--seq-len"; for a positional, "MODEL"
  std::string value;               // what stands for its value: "N", "int8|int4|none"; empty for a switch
  std::string heading;             // as help shows it: "--seq-len N"
  std::string help;
  std::string group;

  bool is_positional() const { return !names.front().starts_with('-'); }
};

}  // namespace shoal
