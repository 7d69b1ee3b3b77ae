// The name of a data set on the Hub, in huggingface_hub's form.
#pragma once

#include <string>
#include <string_view>

namespace shoal {

// Whether the text starts with hf://, and so is no path.
inline bool is_hub_address(std::string_view text) { return text.starts_with("hf://"); }

// hf://datasets/ORG/NAME[@REVISION][/PATH]
struct DatasetAddress {
  std::string repo;
  std::string revision = "main";
  std::string path;  // a configuration, file, folder or glob; perhaps empty

  // Throws InputError for any other text.
  static DatasetAddress parse(std::string_view text);

  // The address with this commit for its revision.
  std::string at(std::string_view commit) const;
};

}  // namespace shoal
