// What a data file's name tells: its format, and the words for splits.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "shoal/base/files.h"

namespace shoal {

enum class DataFormat : uint8_t { unknown, json, csv, tsv, text, parquet };

// By the extension, in any case, looking past .gz and .zst, and past the .txt that Notepad adds.
DataFormat format_by_name(const Path& path);

// "train", "valid" or "test" for a lower-case word that means one of them, or else "".
std::string standard_split_name(std::string_view word);

}  // namespace shoal
