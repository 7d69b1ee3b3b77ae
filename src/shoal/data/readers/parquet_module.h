// The boundary to the module that links Apache Arrow. It is loaded when the first Parquet file is opened, so
// that no other command pays for Arrow's start-up or needs its libraries.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "shoal/base/json_fwd.h"

namespace shoal {

// Calls throw std::exception with Arrow's account of what is wrong.
class ParquetFile {
 public:
  virtual ~ParquetFile() = default;
  virtual std::vector<std::string> column_names() const = 0;
  virtual uint64_t row_count() const = 0;
  // Before the first read. The other columns are never decoded.
  virtual void select_columns(const std::vector<bool>& selected) = 0;
  // Sets the selected columns in the object `row`. Fastest in ascending order. Strings are not validated.
  virtual void read_row(uint64_t index, Json& row) = 0;
};

// The caller owns the result. The name changes whenever ParquetFile does.
extern "C" ParquetFile* shoal_open_parquet_v1(const char* path);

}  // namespace shoal
