// The only file that includes or links Apache Arrow.
#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <parquet/arrow/reader.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "shoal/data/readers/parquet_module.h"

namespace shoal {
namespace {

// Rows may be whole books, so few are decoded at a time.
constexpr int64_t kBatchRows = 128;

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
    case arrow::Type::FLOAT: return as<arrow::FloatArray>(array).Value(index);
    case arrow::Type::DOUBLE: return as<arrow::DoubleArray>(array).Value(index);
    case arrow::Type::STRING:
    case arrow::Type::BINARY: return as<arrow::BinaryArray>(array).GetString(index);
    case arrow::Type::LARGE_STRING:
    case arrow::Type::LARGE_BINARY: return as<arrow::LargeBinaryArray>(array).GetString(index);
    case arrow::Type::STRING_VIEW:
    case arrow::Type::BINARY_VIEW: return as<arrow::BinaryViewArray>(array).GetString(index);
    case arrow::Type::LIST: return list_to_json(as<arrow::ListArray>(array), index);
    case arrow::Type::LARGE_LIST: return list_to_json(as<arrow::LargeListArray>(array), index);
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
    arrow_properties.set_batch_size(kBatchRows);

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
