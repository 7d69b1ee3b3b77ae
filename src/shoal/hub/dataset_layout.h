// Which of a data set's files make up which split, by the rules of the `datasets` library.
#pragma once

#include <string>
#include <vector>

#include "shoal/base/json_fwd.h"
#include "shoal/hub/dataset_address.h"
#include "shoal/hub/repo_cache.h"

namespace shoal {

struct DatasetSplit {
  std::string name;                // empty for the files that an address names itself
  std::vector<std::string> files;  // of any type, in the order in which they are read
  std::string missing;             // a file that the card names and the data set lacks
};

struct DatasetLayout {
  std::vector<DatasetSplit> splits;
  std::vector<std::string> other_options;  // of the configuration, such as `sep`, that say how to read a file
};

// False if the address is of a file, a glob, or a folder with a slash at its end.
bool needs_card(const DatasetAddress& address, const FileSizes& files);

// `configs` is the card's, or null. Throws InputError if the path names nothing, if the card is malformed,
// or if it has several configurations and none is chosen.
DatasetLayout dataset_layout(const DatasetAddress& address, const FileSizes& files, const Json& configs);

}  // namespace shoal
