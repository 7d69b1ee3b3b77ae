#include "shoal/data/readers/file_names.h"

#include "shoal/data/readers/names.h"

namespace shoal {
namespace {

DataFormat format_of_extension(const Path& name) {
  const Path extension = name.extension();
  if (extension == ".jsonl" || extension == ".ndjson" || extension == ".json") return DataFormat::json;
  if (extension == ".csv" || extension == ".psv") return DataFormat::csv;
  if (extension == ".tsv" || extension == ".tab") return DataFormat::tsv;
  if (extension == ".txt" || extension == ".text" || extension == ".md") return DataFormat::text;
  if (extension == ".parquet" || extension == ".pq") return DataFormat::parquet;
  return DataFormat::unknown;
}

}  // namespace

DataFormat format_by_name(const Path& path) {
  Path name = fold_name(path.filename().string());
  const Path extension = name.extension();
  if (extension == ".gz" || extension == ".gzip" || extension == ".zst" || extension == ".zstd")
    name = name.stem();
  const DataFormat inner =
      name.extension() == ".txt" ? format_of_extension(name.stem()) : DataFormat::unknown;
  return inner != DataFormat::unknown ? inner : format_of_extension(name);
}

std::string standard_split_name(std::string_view word) {
  if (word == "train" || word == "training") return "train";
  if (word == "valid" || word == "validation" || word == "val" || word == "dev") return "valid";
  if (word == "test" || word == "testing") return "test";
  return "";
}

}  // namespace shoal
