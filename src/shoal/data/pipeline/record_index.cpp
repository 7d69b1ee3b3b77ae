#include "shoal/data/pipeline/record_index.h"

#include <string>

#include "shoal/base/hash.h"
#include "shoal/base/json.h"
#include "shoal/data/pipeline/permutation.h"

namespace shoal {
namespace {

template <class Plain>
void append_plain(SpillFile& file, const Plain& value) {
  file.append({reinterpret_cast<const char*>(&value), sizeof(value)});
}

// Followed by the place, and then the columns as MessagePack.
struct CopyHeader {
  uint64_t column_bytes;
  uint32_t place_bytes;
  bool plain_text;
  bool first;
  bool last;
  bool unused = false;
};

}  // namespace

bool opens_passage(const SourcePass& pass, uint64_t chunk) {
  // A chunk has some 16,000 tokens, so a passage fills about eight rows, and few rows span two.
  constexpr int64_t kWindowPerChunk = 2048;
  // Text that is truncated is one example, so it stays in one piece.
  if (pass.options().truncate_text && pass.options().pack == Packing::off) return chunk == 0;
  return chunk % ((pass.options().window() + kWindowPerChunk - 1) / kWindowPerChunk) == 0;
}

RecordIndex::RecordIndex(const SourcePass& pass)
    : entries_(pass.corpus->context.spill_folder),
      copies_(pass.corpus->context.spill_folder),
      is_copied_(pass.source().files.size()),
      // Under --encoding, opening a file reads it through, and so many would be opened for nearly every row.
      copies_all_(!pass.options().encoding.empty() && is_copied_.size() > kMostOpenFiles) {}

void RecordIndex::add(const FedRecord& fed, bool is_readable_in_place) {
  const Record& record = fed.record;
  if (fed.row == 0) is_copied_[fed.file] = copies_all_ || !is_readable_in_place;
  const bool is_copied = is_copied_[fed.file];
  if (fed.opens_passage) {
    append_plain(entries_, Entry{fed.file, fed.row, is_copied ? copies_.size() : record.address.offset,
                                 record.address.line});
  }
  if (!is_copied) return;
  std::string columns;
  Json::to_msgpack(*record.columns, columns);
  append_plain(copies_, CopyHeader{columns.size(), static_cast<uint32_t>(record.place.size()),
                                   record.plain_text, record.first, record.last});
  copies_.append(record.place);
  copies_.append(columns);
}

DrawnRecords::DrawnRecords(const SourcePass& pass, std::shared_ptr<const RecordIndex> index, uint64_t epoch,
                           const RecordPosition& from)
    : pass_(pass),
      index_(std::move(index)),
      seed_(random_bits(pass.seed(SourcePass::Seed::record_order), epoch)),
      position_{.offset = from.offset} {
  for (uint64_t record = 0; record < from.line; ++record) next();
}

std::optional<FedRecord> DrawnRecords::next() {
  const uint64_t count = index_->entries_.size() / sizeof(entry_);
  if (position_.offset >= count) return std::nullopt;
  if (position_.line == 0)
    index_->entries_.read(permuted_index(position_.offset, count, seed_) * sizeof(entry_), &entry_,
                          sizeof(entry_));

  FedRecord fed{index_->is_copied_[entry_.file] ? read_copy() : read_in_place(), entry_.file, entry_.row};
  fed.record.address = position_;
  ++entry_.row;
  ++position_.line;
  if (fed.record.last || opens_passage(pass_, entry_.row)) position_ = {.offset = position_.offset + 1};
  return fed;
}

Record DrawnRecords::read_copy() {
  const auto read = [&](void* out, size_t count) {
    index_->copies_.read(entry_.offset, out, count);
    entry_.offset += count;
  };
  CopyHeader header{};
  read(&header, sizeof(header));
  std::string bytes(header.place_bytes + header.column_bytes, '\0');
  read(bytes.data(), bytes.size());
  return {
      .columns = std::make_shared<Json>(Json::from_msgpack(bytes.begin() + header.place_bytes, bytes.end())),
      .place = bytes.substr(0, header.place_bytes),
      .plain_text = header.plain_text,
      .first = header.first,
      .last = header.last};
}

Record DrawnRecords::read_in_place() {
  const Path& path = pass_.source().files[entry_.file];
  OpenFile& open = open_files_[entry_.file % open_files_.size()];
  if (!open.reader || open.file != entry_.file) {
    open = {entry_.file, std::make_unique<RecordReader>(
                             std::vector{path}, pass_.corpus->rows.reader_options(), *pass_.reporter)};
  }
  if (position_.line == 0) open.reader->seek({0, entry_.offset, entry_.line});
  std::optional<Record> record = open.reader->next();
  if (!record) fail_input("{} is shorter than when it was last read; put the same data back", path.string());
  return std::move(*record);
}

}  // namespace shoal
