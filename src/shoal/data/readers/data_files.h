// From a --data argument to the files it means.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "shoal/base/files.h"
#include "shoal/base/reporter.h"

namespace shoal {

// The path that stands for standard input.
constexpr std::string_view kStandardInput = "-";

// Each list is sorted by name, so its order does not depend on the file system.
struct TrainingFiles {
  std::vector<Path> train;  // never empty
  std::vector<Path> valid;  // empty unless `data` is a folder with a validation split
};

// `data` is a file, a glob, "-" or a folder. A folder's splits are files or subfolders named train, valid (or
// validation) and test; without any, it is a corpus of all the data files below it. Files passed over are
// reported. Both functions throw InputError if there is nothing to read.
//
// `split` names a split to use in place of train.
TrainingFiles find_training_files(std::string_view data, Reporter& reporter, std::string_view split = "");

// The named split; without a name, the last of train, valid and test that exists.
std::vector<Path> find_evaluation_files(std::string_view data, Reporter& reporter,
                                        std::string_view split = "");

// Those of each source in turn.
std::vector<Path> find_evaluation_files(const std::vector<std::string>& sources, Reporter& reporter,
                                        std::string_view split = "");

// The files for --valid-data: of a folder with splits, valid; failing that, as find_evaluation_files.
std::vector<Path> find_validation_files(std::string_view data, Reporter& reporter);

// False if any is standard input or a pipe, which only one reader can read, and only forwards.
bool can_reread(const std::vector<Path>& files);

enum class DataFormat : uint8_t { unknown, json, csv, tsv, text, parquet };

// By the extension, in any case, looking past .gz and .zst, and past the .txt that Notepad adds.
DataFormat format_by_name(const Path& path);

}  // namespace shoal
