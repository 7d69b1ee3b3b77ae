#include "shoal/data/pipeline/piece_reader.h"

#include <algorithm>
#include <future>

#include "shoal/base/error.h"
#include "shoal/data/pipeline/hold_out.h"

namespace shoal {

PieceReader::PieceReader(const SourcePass& pass)
    : pass_(pass), feed_(pass), threads_(pass.corpus->context.threads) {}

void PieceReader::start(uint64_t epoch, const RecordMark& from) {
  feed_.start(epoch, from);
  slots_.clear();
  next_slot_ = 0;
}

std::optional<MarkedPiece> PieceReader::next() {
  while (true) {
    if (next_slot_ == slots_.size()) refill();
    if (slots_.empty()) return std::nullopt;
    Slot& slot = slots_[next_slot_++];
    if (!slot.fed.fault.empty()) refuse_or_skip(slot.fed);
    if (!slot.piece) continue;
    any_good_row_ = true;
    return MarkedPiece{std::move(*slot.piece), {slot.fed.record.address, slot.fed.row, slot.fed.bookmark}};
  }
}

void PieceReader::refill() {
  // One thread works in small bites, so that a step never waits long for its batch. Several take large ones,
  // which repay starting them.
  constexpr size_t kSmallBite = 32 << 10;
  constexpr size_t kLargeBite = 1 << 20;
  const size_t wanted = threads_ == 1 ? kSmallBite : kLargeBite * threads_;

  slots_.clear();
  next_slot_ = 0;
  size_t bytes = 0;
  while (bytes < wanted) {
    pass_.check_stop();
    std::optional<FedRecord> fed = feed_.next();
    if (!fed) break;
    bytes += std::max(fed->bytes, sizeof(Slot));
    slots_.push_back({std::move(*fed), std::nullopt});
  }

  std::atomic<size_t> taken = 0;
  const auto work = [&] {
    for (size_t i = taken++; i < slots_.size(); i = taken++) encode(slots_[i]);
  };
  std::vector<std::future<void>> others(std::min<size_t>(threads_ - 1, bytes / kSmallBite));
  for (std::future<void>& other : others) other = std::async(std::launch::async, work);
  work();
  for (std::future<void>& other : others) other.get();
}

void PieceReader::encode(Slot& slot) const {
  FedRecord& fed = slot.fed;
  if (!fed.fault.empty()) return;
  const Record& record = fed.record;
  const RowEncoder& encoder = pass_.corpus->encoder;
  const DocumentPart part{record.plain_text, record.first, record.last};
  try {
    const RowContent row = parse_row(*record.columns, pass_.options(), encoder.has_template());
    if (!tokenises_) {
      slot.piece.emplace();
    } else if (record.plain_text && pass_.options().valid_fraction > 0) {
      const SplitText split = split_plain_text(pass_, fed, std::get<TextRow>(row).text);
      slot.piece = encoder.encode(TextRow{split.kept}, part);
    } else {
      // A held-out row is encoded too, so that its faults are reported with its own file and line.
      slot.piece = encoder.encode(row, part);
    }
    if (!record.plain_text && is_held_out(pass_, fed)) slot.piece.reset();
  } catch (const InputError& error) {
    fed.fault = fmt::format("{}: {}", record.place, error.what());
  }
}

void PieceReader::refuse_or_skip(const FedRecord& fed) {
  constexpr int64_t kMostWarnings = 3;
  if (fed.record.plain_text) throw InputError(fed.fault);
  if (!pass_.options().skip_bad_rows) {
    // A fault in the very first row is more likely to be one of the whole file.
    const bool hint = any_good_row_ || !fed.record.columns;
    fail_input("{}{}", fed.fault, hint ? "\nMend the row, or pass --skip-bad-rows." : "");
  }
  if (bad_rows_++ == 0) first_fault_ = fed.fault;
  if (bad_rows_ <= kMostWarnings) pass_.reporter->warn("skipping " + fed.fault);
}

}  // namespace shoal
