#include "shoal/data/pipeline/record_feed.h"

#include <numeric>

#include "shoal/data/pipeline/permutation.h"
#include "shoal/data/pipeline/row_kinds.h"

namespace shoal {
namespace {

std::vector<uint64_t> plain_file_order(const CorpusSource& source) {
  std::vector<uint64_t> order(source.files.size());
  std::iota(order.begin(), order.end(), 0);
  return order;
}

}  // namespace

RecordFeed::RecordFeed(const SourcePass& pass) : pass_(pass) {
  const CorpusSource& source = pass.source();
  open(plain_file_order(source));
  if (source.rows) {
    provided_ = std::make_unique<ProvidedRecords>(*source.rows, source.name, pass.corpus->reader_options,
                                                  *pass.reporter);
  }
}

bool RecordFeed::is_read_once() const {
  return provided_ ? pass_.source().rows->extent() == RowProvider::Extent::once : pass_.source().is_stream;
}

void RecordFeed::open(std::vector<uint64_t> order) {
  order_ = std::move(order);
  std::vector<Path> files;
  files.reserve(order_.size());
  for (const uint64_t file : order_) files.push_back(pass_.source().files[file]);
  reader_ = std::make_unique<RecordReader>(std::move(files), pass_.corpus->reader_options, *pass_.reporter);
}

void RecordFeed::start(uint64_t epoch, const RecordMark& from) {
  if (provided_ && (!is_read_once() || (epoch == 0 && from.bookmark && from.row > 0))) {
    provided_->seek(epoch, from.address.offset, from.bookmark.get(), [this] { pass_.check_stop(); });
    overflowed_ = is_read_once();  // the rows before were not kept
  } else if (is_read_once()) {
    while (!replaying_ && (epoch > 0 || row_ < from.row) && read()) pass_.check_stop();
    replaying_ = epoch > 0;
  } else {
    std::vector<uint64_t> order = plain_file_order(pass_.source());
    if (pass_.options().shuffle) permute(order, random_bits(pass_.seed(SourcePass::Seed::file_order), epoch));
    open(std::move(order));
    reader_->seek(from.address);
    file_ = from.address.file;
  }
  row_ = from.row;
}

std::optional<FedRecord> RecordFeed::next() {
  if (!replaying_) return read();
  if (row_ >= kept_.size()) return std::nullopt;
  return kept_[row_++];
}

std::optional<FedRecord> RecordFeed::read() {
  FedRecord fed;
  try {
    std::optional<Record> record = provided_ ? provided_->next() : reader_->next();
    if (!record) return std::nullopt;
    fed.record = std::move(*record);
  } catch (const BadRow& error) {
    fed.fault = error.what();
    return fed;
  }
  const bool is_stream = pass_.source().is_stream;
  if (fed.record.address.file != file_ && !is_stream) row_ = 0;
  file_ = fed.record.address.file;
  fed.file = order_[file_];
  fed.row = row_++;
  fed.bytes = sizeof(FedRecord) + memory_bytes(*fed.record.columns);
  if (provided_) fed.bookmark = provided_->bookmark();
  if (is_read_once() && pass_.corpus->use == DataUse::training) keep(fed);
  return fed;
}

void RecordFeed::keep(const FedRecord& fed) {
  if (overflowed_) return;
  kept_.push_back(fed);
  kept_bytes_ += fed.bytes;
  overflowed_ = kept_bytes_ > kMaxKeptStreamBytes;
  if (overflowed_) kept_ = std::vector<FedRecord>();
}

}  // namespace shoal
