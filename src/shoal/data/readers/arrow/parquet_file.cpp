// The only file that includes or links Apache Arrow.
#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/util/float16.h>
#include <parquet/arrow/reader.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "shoal/data/readers/parquet_module.h"

namespace shoal {
namespace {

// Rows may be whole books, so few are decoded at a time.
constexpr int64_t kBatchRows = 128;
constexpr int64_t kBatchBytes = int64_t{4} << 20;

void check(const arrow::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.message());
}

template <class T>
T value_of(arrow::Result<T> result) {
  check(result.status());
  return std::move(result).ValueUnsafe();
}

template <class Array>
const Array& as(const arrow::Array& array) {
  return static_cast<const Array&>(array);
}

// The number with the fewest digits that `narrow` turns into `value`: 0.1, not 0.10000000149011612. What is
// not finite is null, as in JSON rows.
template <class Narrow>
Json shortest_number(double value, const Narrow& narrow) {
  if (!std::isfinite(value)) return nullptr;
  for (int digits = 1; digits < 10; ++digits) {
    std::array<char, 32> text{};
    const char* end = std::to_chars(text.begin(), text.end(), value, std::chars_format::general, digits).ptr;
    double shorter = 0;
    std::from_chars(text.data(), end, shorter);
    if (narrow(shorter) == value) return shorter;
  }
  return value;
}

Json half_to_json(uint16_t bits) {
  using arrow::util::Float16;
  return shortest_number(Float16::FromBits(bits).ToDouble(),
                         [](double wide) { return Float16::FromDouble(wide).ToDouble(); });
}

Json float_to_json(float value) {
  return shortest_number(value, [](double wide) { return static_cast<float>(wide); });
}

Json double_to_json(double value) { return std::isfinite(value) ? Json(value) : Json(); }

Json to_json(const arrow::Array& array, int64_t index);

template <class Array>
Json list_to_json(const Array& lists, int64_t index) {
  Json list = Json::array();
  const int64_t start = lists.value_offset(index);
  for (int64_t i = 0; i < lists.value_length(index); ++i) list.push_back(to_json(*lists.values(), start + i));
  return list;
}

// A struct has every field that any row has, and null stands for the ones that this row lacks.
Json struct_to_json(const arrow::StructArray& structs, int64_t index) {
  Json object = Json::object();
  for (int i = 0; i < structs.num_fields(); ++i) {
    Json value = to_json(*structs.field(i), index);
    if (!value.is_null()) object[structs.type()->field(i)->name()] = std::move(value);
  }
  return object;
}

Json map_to_json(const arrow::MapArray& maps, int64_t index) {
  Json object = Json::object();
  for (int64_t i = maps.value_offset(index); i < maps.value_offset(index + 1); ++i) {
    const Json key = to_json(*maps.keys(), i);
    object[key.is_string() ? key.get<std::string>() : key.dump()] = to_json(*maps.items(), i);
  }
  return object;
}

Json to_json(const arrow::Array& array, int64_t index) {
  if (array.IsNull(index)) return nullptr;
  switch (array.type_id()) {
      // clang-format off
    case arrow::Type::BOOL: return as<arrow::BooleanArray>(array).Value(index);
    case arrow::Type::INT8: return as<arrow::Int8Array>(array).Value(index);
    case arrow::Type::INT16: return as<arrow::Int16Array>(array).Value(index);
    case arrow::Type::INT32: return as<arrow::Int32Array>(array).Value(index);
    case arrow::Type::INT64: return as<arrow::Int64Array>(array).Value(index);
    case arrow::Type::UINT8: return as<arrow::UInt8Array>(array).Value(index);
    case arrow::Type::UINT16: return as<arrow::UInt16Array>(array).Value(index);
    case arrow::Type::UINT32: return as<arrow::UInt32Array>(array).Value(index);
    case arrow::Type::UINT64: return as<arrow::UInt64Array>(array).Value(index);
    case arrow::Type::HALF_FLOAT: return half_to_json(as<arrow::HalfFloatArray>(array).Value(index));
    case arrow::Type::FLOAT: return float_to_json(as<arrow::FloatArray>(array).Value(index));
    case arrow::Type::DOUBLE: return double_to_json(as<arrow::DoubleArray>(array).Value(index));
    case arrow::Type::STRING:
    case arrow::Type::BINARY: return as<arrow::BinaryArray>(array).GetString(index);
    case arrow::Type::LARGE_STRING:
    case arrow::Type::LARGE_BINARY: return as<arrow::LargeBinaryArray>(array).GetString(index);
    case arrow::Type::STRING_VIEW:
    case arrow::Type::BINARY_VIEW: return as<arrow::BinaryViewArray>(array).GetString(index);
    case arrow::Type::LIST: return list_to_json(as<arrow::ListArray>(array), index);
    case arrow::Type::LARGE_LIST: return list_to_json(as<arrow::LargeListArray>(array), index);
    case arrow::Type::LIST_VIEW: return list_to_json(as<arrow::ListViewArray>(array), index);
    case arrow::Type::LARGE_LIST_VIEW: return list_to_json(as<arrow::LargeListViewArray>(array), index);
    case arrow::Type::FIXED_SIZE_LIST: return list_to_json(as<arrow::FixedSizeListArray>(array), index);
    case arrow::Type::STRUCT: return struct_to_json(as<arrow::StructArray>(array), index);
    case arrow::Type::MAP: return map_to_json(as<arrow::MapArray>(array), index);
    case arrow::Type::EXTENSION: return to_json(*as<arrow::ExtensionArray>(array).storage(), index);
    // clang-format on
    case arrow::Type::DICTIONARY: {
      const auto& codes = as<arrow::DictionaryArray>(array);
      return to_json(*codes.dictionary(), codes.GetValueIndex(index));
    }
    default:  // dates, times and decimals
      return value_of(array.GetScalar(index))->ToString();
  }
}

class ArrowParquetFile final : public ParquetFile {
 public:
  explicit ArrowParquetFile(const char* path) {
    // Without these, Arrow holds a whole row group in memory.
    parquet::ReaderProperties properties;
    properties.enable_buffered_stream();
    properties.set_buffer_size(int64_t{1} << 20);
    properties.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties arrow_properties(/*use_threads=*/false);
    arrow_properties.set_pre_buffer(false);

    parquet::arrow::FileReaderBuilder builder;
    check(builder.OpenFile(path, /*memory_map=*/false, properties));
    reader_ = value_of(builder.properties(arrow_properties)->Build());
    metadata_ = reader_->parquet_reader()->metadata();
    for (int group = 0; group < metadata_->num_row_groups(); ++group) {
      group_starts_.push_back(group_starts_.back() + metadata_->RowGroup(group)->num_rows());
    }
  }

  std::vector<std::string> column_names() const override {
    const parquet::schema::GroupNode& root = *metadata_->schema()->group_node();
    std::vector<std::string> names(root.field_count());
    for (int i = 0; i < root.field_count(); ++i) names[i] = root.field(i)->name();
    return names;
  }

  uint64_t row_count() const override { return group_starts_.back(); }

  void select_columns(const std::vector<bool>& selected) override {
    const parquet::SchemaDescriptor& schema = *metadata_->schema();
    for (int leaf = 0; leaf < schema.num_columns(); ++leaf) {
      if (selected.at(schema.group_node()->FieldIndex(*schema.GetColumnRoot(leaf)))) leaves_.push_back(leaf);
    }
  }

  void read_row(uint64_t index, Json& row) override {
    if (leaves_.empty()) return;
    const auto group =
        static_cast<int>(std::ranges::upper_bound(group_starts_, index) - group_starts_.begin() - 1);
    if (group != group_ || index < batch_start_) {
      reader_->set_batch_size(batch_rows(group));
      batches_ = value_of(reader_->GetRecordBatchReader({group}, leaves_));
      group_ = group;
      batch_start_ = batch_end_ = group_starts_[group];
    }
    while (index >= batch_end_) read_batch();
    for (int i = 0; i < batch_->num_columns(); ++i) {
      row[batch_->column_name(i)] = to_json(*batch_->column(i), static_cast<int64_t>(index - batch_start_));
    }
  }

 private:
  int64_t batch_rows(int group) const {
    const std::unique_ptr<parquet::RowGroupMetaData> rows = metadata_->RowGroup(group);
    double bytes = 1;
    for (const int leaf : leaves_)
      bytes += static_cast<double>(rows->ColumnChunk(leaf)->total_uncompressed_size());
    const double fitting = static_cast<double>(rows->num_rows()) * kBatchBytes / std::max(bytes, 1.0);
    return static_cast<int64_t>(std::clamp<double>(fitting, 1, kBatchRows));
  }

  void read_batch() {
    check(batches_->ReadNext(&batch_));
    if (!batch_) throw std::runtime_error("a row group has fewer rows than it declares");
    check(batch_->Validate());
    batch_start_ = batch_end_;
    batch_end_ += batch_->num_rows();
  }

  std::unique_ptr<parquet::arrow::FileReader> reader_;
  std::shared_ptr<parquet::FileMetaData> metadata_;
  std::vector<uint64_t> group_starts_{0};
  std::vector<int> leaves_;
  std::unique_ptr<arrow::RecordBatchReader> batches_;
  std::shared_ptr<arrow::RecordBatch> batch_;
  int group_ = -1;
  uint64_t batch_start_ = 0;
  uint64_t batch_end_ = 0;
};

}  // namespace

ParquetFile* shoal_open_parquet_v1(const char* path) { return new ArrowParquetFile(path); }

}  // namespace shoal
