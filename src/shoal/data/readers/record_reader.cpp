#include "shoal/data/readers/record_reader.h"

#include "shoal/base/json.h"
#include "shoal/base/text_file.h"
#include "shoal/base/wording.h"
#include "shoal/data/readers/data_files.h"
#include "shoal/data/readers/row_source.h"

namespace shoal {

std::string row_too_long() { return "the row is longer than " + human_bytes(kMaxRowBytes); }

RecordReader::RecordReader(std::vector<Path> files, const ReaderOptions& options, Reporter& reporter)
    : files_(std::move(files)),
      columns_(options),
      encoding_(options.encoding),
      reporter_(&reporter),
      opened_(files_.size()) {
  // A mistyped name is refused even if no file needs it.
  if (!encoding_.empty()) const TextDecoder known(encoding_);
}

std::optional<Record> RecordReader::next() {
  for (; position_.file < files_.size(); position_ = {position_.file + 1}) {
    const RecordPosition address = position_;
    if (!source_ || source_file_ != address.file || position_of_source() != address) move_source_to(address);
    if (std::optional<Record> record = read_record()) {
      record->address = address;
      return record;
    }
    if (address.offset == 0) reporter_.warn(data_file_name(files_[address.file]) + " has no rows");
    source_.reset();
  }
  return std::nullopt;
}

bool RecordReader::can_jump() const { return source_ && source_->can_jump(); }

RecordPosition RecordReader::position_of_source() const {
  RecordPosition position = source_->position();
  position.file = source_file_;
  return position;
}

std::optional<Record> RecordReader::read_record() {
  std::optional<Record> record;
  try {
    record = source_->next();
  } catch (const BadRow&) {
    position_ = position_of_source();
    throw;
  }
  position_ = position_of_source();
  if (record && !record->plain_text) {
    *record->columns = columns_.rename(std::move(*record->columns), record->place);
  }
  return record;
}

// Offset 0 stands for a file's first row, wherever its header leaves that.
void RecordReader::move_source_to(const RecordPosition& position) {
  if (source_ && source_file_ == position.file &&
      source_->seek(position.offset == 0 ? first_row_ : position)) {
    return;
  }
  const Path& path = files_[position.file];
  if (opened_[position.file] && !can_reread({path})) {
    fail_input("{} can be read only once; save it to a file to go over it again", data_file_name(path));
  }
  source_.reset();
  source_ = open_rows(path, columns_, encoding_, reporter_);
  source_file_ = position.file;
  opened_[position.file] = true;
  first_row_ = source_->position();
  if (position.offset > 0 && !source_->seek(position)) {
    fail_input("{} is shorter than when it was last read; put the same data back", data_file_name(path));
  }
}

RecordReader::~RecordReader() = default;

}  // namespace shoal
