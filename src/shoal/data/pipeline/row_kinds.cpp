#include "shoal/data/pipeline/row_kinds.h"

#include "shoal/base/json.h"

namespace shoal {

ReaderOptions reader_options_for(const DataOptions& options) {
  return RowReader(options, {}).reader_options();
}

RowContent parse_row(const Json& columns, const DataOptions& options, bool has_template) {
  return RowReader(options, {has_template}).read(columns).content;
}

std::string row_as_json(const Json& columns, const DataOptions& options) {
  return RowReader(options, {}).standard_line(columns);
}

size_t memory_bytes(const Json& value) {
  constexpr size_t kPerValue = 64;
  if (value.is_string()) return kPerValue + value.get_ref<const std::string&>().size();
  if (!value.is_structured()) return sizeof(Json);
  size_t bytes = kPerValue;
  for (const Json& item : value) bytes += memory_bytes(item);
  return bytes;
}

}  // namespace shoal
