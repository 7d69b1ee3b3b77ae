#include "shoal/data/pipeline/provided_records.h"

#include "shoal/base/hash.h"
#include "shoal/base/json.h"
#include "shoal/data/readers/row_source.h"

namespace shoal {
namespace {

uint64_t digest_of_rows(const std::vector<std::string>& rows) {
  uint64_t digest = 0;
  for (const std::string& row : rows) digest = checksum(row, digest);
  return digest;
}

}  // namespace

ProvidedRecords::ProvidedRecords(RowProvider& provider, std::string name, const ReaderOptions& options,
                                 Reporter& reporter)
    : provider_(provider), name_(std::move(name)), columns_(options), reporter_(reporter) {}

void ProvidedRecords::start(uint64_t epoch, const Bookmark& from) {
  provider_.start(static_cast<int64_t>(epoch), from.state);
  is_started_ = true;
  has_ended_ = false;
  offset_ = from.offset;
  rows_.clear();
  taken_ = 0;
}

void ProvidedRecords::seek(uint64_t epoch, uint64_t offset, const Bookmark* near,
                           const std::function<void()>& check_stop) {
  const bool restores = near != nullptr && near->offset > 0;
  start(epoch, restores ? *near : Bookmark{});
  // The state of a source that shuffles often leaves out its buffer.
  if (restores && (!has_row() || digest_of_rows(rows_) != near->digest) &&
      provider_.extent() != RowProvider::Extent::once) {
    reporter_.info(fmt::format("{} gives other rows at its saved position, so its first {} are read again",
                               name_, offset));
    start(epoch, {});
  }
  for (; offset_ < offset && has_row(); ++offset_, ++taken_) check_stop();
}

bool ProvidedRecords::has_row() {
  if (!is_started_) start(0, {});
  if (taken_ == rows_.size() && !has_ended_) {
    RowChunk chunk = provider_.read();
    rows_ = std::move(chunk.rows);
    taken_ = 0;
    has_ended_ = rows_.empty();
    bookmark_ =
        chunk.state.empty()
            ? nullptr
            : std::make_shared<Bookmark>(Bookmark{offset_, digest_of_rows(rows_), std::move(chunk.state)});
  }
  return !has_ended_;
}

std::optional<Record> ProvidedRecords::next() {
  if (!has_row()) return std::nullopt;
  const std::string& text = rows_[taken_++];
  Record record{.place = fmt::format("{}, row {}", name_, offset_ + 1), .address = {.offset = offset_}};
  ++offset_;
  if (text.size() > kMaxRowBytes) throw BadRow(fmt::format("{}: {}", record.place, row_too_long()));
  Json row = parse_row_json(text, record.place);
  if (!row.is_object())
    throw BadRow(
        fmt::format("{}: a row must have named columns, not be {:.60}", record.place, dump_json(row)));
  record.columns = std::make_shared<Json>(columns_.rename(std::move(row), record.place));
  return record;
}

}  // namespace shoal
