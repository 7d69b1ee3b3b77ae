// What a data file holds, going by its name.
#pragma once

#include <cstdint>

#include "shoal/base/files.h"

namespace shoal {

enum class DataFormat : uint8_t { unknown, json, csv, tsv, text, parquet };

// By the extension, in any case, looking past .gz and .zst, and past the .txt that Notepad adds.
DataFormat format_by_name(const Path& path);

}  // namespace shoal
