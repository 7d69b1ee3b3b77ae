#include "shoal/data/pipeline/piece_reader.h"

#include <algorithm>
#include <future>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/base/json_fwd.h"
#include "shoal/data/pipeline/hold_out.h"
#include "shoal/text/tokenizer.h"

namespace shoal {
namespace {

constexpr size_t kPartBytes = 128 << 10;

size_t start_of_character(std::string_view text, size_t at) {
  while ((text[at] & 0xc0) == 0x80) --at;
  return at;
}

Json abridged_value(const Json& value, size_t kept) {
  if (value.is_string()) {
    const std::string_view text = value.get_ref<const std::string&>();
    constexpr size_t kEndBytes = 16 << 10;
    if (text.size() <= kept + kEndBytes) return value;
    return std::string(text.substr(0, start_of_character(text, kept)))
        .append(text.substr(start_of_character(text, text.size() - kEndBytes)));
  }
  if (!value.is_structured()) return value;
  Json copy(value.type());
  for (const auto& [key, item] : value.items())
    (value.is_array() ? copy.emplace_back() : copy[key]) = abridged_value(item, kept);
  return copy;
}

// A row of this many bytes is not tokenised all at once.
constexpr size_t kLongRowBytes = 1 << 20;

// The next part of a long text, cut where the tokenizer gives the same ids for the parts as for the whole, if
// it knows such a place nearby.
std::string_view first_part(std::string_view text, const Tokenizer& tokenizer) {
  if (text.size() <= 2 * kPartBytes) return text;
  const std::string_view head = text.substr(0, start_of_character(text, kPartBytes));
  for (const size_t cut : {tokenizer.last_cut(head), head.rfind('\n') + 1, head.rfind(' ')}) {
    if (cut > kPartBytes / 2 && cut < head.size()) return head.substr(0, cut);
  }
  return head;
}

// For a row that is truncated at `tokens`: a copy in which long texts lack a middle that lies far beyond
// that. Their ends are kept, since a template may look there, as for the close of a reasoning block.
std::shared_ptr<Json> abridged_row(const Json& columns, int64_t tokens) {
  // No real text has this many bytes to a token for long.
  constexpr size_t kBytesPerToken = 64;
  return std::make_shared<Json>(
      abridged_value(columns, std::max<size_t>(kPartBytes, tokens * kBytesPerToken)));
}

}  // namespace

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
    Slot& slot = slots_[next_slot_];
    const FedRecord& fed = slot.fed;
    const bool opens = slot.piece.has_value();
    if (!opens && slot.long_row) encode(slot);
    const bool ends = !slot.long_row || !fed.fault.empty();
    if (ends) ++next_slot_;
    if (!fed.fault.empty()) {
      refuse_or_skip(slot);
      continue;
    }
    any_good_row_ = true;
    pass_.corpus->survey->add(slot.reading, slot.piece ? slot.piece->notes : std::span<const std::string>(),
                              pass_.source().name, *pass_.reporter);
    if (!slot.piece) {
      ++labelled_bad_;
      continue;
    }
    return MarkedPiece{.piece = *std::exchange(slot.piece, std::nullopt),
                       .mark = {fed.record.address, fed.row, fed.bookmark},
                       .file = fed.file,
                       .bytes = fed.bytes,
                       .opens_record = opens,
                       .ends_record = ends,
                       .opens_passage = opens && fed.opens_passage,
                       .ends_passage = ends && fed.ends_passage,
                       .is_held_out = !fed.record.plain_text && is_held_out(pass_, fed)};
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
    slots_.push_back({std::move(*fed)});
  }
  feed_.check_files();

  std::atomic<size_t> taken = 0;
  const auto work = [&] {
    for (size_t i = taken++; i < slots_.size(); i = taken++) {
      encode(slots_[i]);
      // The later rows may be as slow to fail.
      if (ends_pass(slots_[i])) taken = slots_.size();
    }
  };
  std::vector<std::future<void>> others(std::min<size_t>(threads_ - 1, bytes / kSmallBite));
  for (std::future<void>& other : others) other = std::async(std::launch::async, work);
  work();
  for (std::future<void>& other : others) other.get();
}

void PieceReader::encode(Slot& slot) const {
  FedRecord& fed = slot.fed;
  if (!fed.fault.empty()) return;
  try {
    slot.piece = slot.long_row ? encode_next_part(slot) : encode_row(slot);
  } catch (const InputError& error) {
    fed.fault = fmt::format("{}: {}", fed.record.place, error.what());
    slot.is_ambiguous = dynamic_cast<const AmbiguousRow*>(&error) != nullptr;
  }
}

// Reading a row copies its text several times, so a long one that will be truncated is abridged first.
Row PieceReader::read_row(FedRecord& fed) const {
  const Corpus& corpus = *pass_.corpus;
  if (fed.bytes >= kLongRowBytes) {
    try {
      std::shared_ptr<Json> abridged = abridged_row(*fed.record.columns, pass_.row_limit());
      Row row = corpus.rows.read(*abridged);
      if (!std::holds_alternative<TextRow>(row.content) &&
          corpus.encoder.layout_of(row.content, {}) == PieceLayout::whole) {
        fed.record.columns = std::move(abridged);
        return row;
      }
    } catch (const InputError&) {
      return corpus.rows.read(*fed.record.columns);  // abridging may be what broke it
    }
  }
  return corpus.rows.read(*fed.record.columns);
}

// A held-out row is encoded too, so that its faults are reported with its own file and line.
std::optional<Piece> PieceReader::encode_row(Slot& slot) const {
  const Record& record = slot.fed.record;
  const RowEncoder& encoder = pass_.corpus->encoder;
  const DocumentPart part{record.plain_text, record.first, record.last};
  Row row = read_row(slot.fed);
  slot.reading = std::move(row.reading);
  if (row.is_labelled_bad) return std::nullopt;
  const PieceLayout layout = encoder.layout_of(row.content, part);
  if (wants_ && (layout != PieceLayout::whole || !wants_(slot.fed))) return Piece{.layout = layout};
  const auto* text = std::get_if<TextRow>(&row.content);
  if (text != nullptr && record.plain_text && pass_.options().valid_fraction > 0)
    return encoder.encode(TextRow{split_plain_text(pass_, slot.fed, text->text).kept}, part);
  if (text == nullptr || slot.fed.bytes < kLongRowBytes || !pass_.corpus->context.codec)
    return encoder.encode(row.content, part);
  slot.long_row = text->text;
  return encode_next_part(slot);
}

Piece PieceReader::encode_next_part(Slot& slot) const {
  pass_.check_stop();
  const std::string_view rest = slot.long_row->substr(slot.encoded_bytes);
  const std::string_view text = first_part(rest, pass_.corpus->context.codec->tokenizer());
  const DocumentPart part{.first = slot.encoded_bytes == 0, .last = text.size() == rest.size()};
  Piece piece = pass_.corpus->encoder.encode(TextRow{text}, part);
  slot.encoded_bytes += text.size();
  if (part.last) slot.long_row.reset();
  return piece;
}

bool PieceReader::ends_pass(const Slot& slot) const {
  return !slot.fed.fault.empty() &&
         (slot.fed.record.plain_text || slot.is_ambiguous || !pass_.options().skip_bad_rows);
}

void PieceReader::refuse_or_skip(const Slot& slot) {
  const FedRecord& fed = slot.fed;
  constexpr int64_t kMostWarnings = 3;
  if (ends_pass(slot)) {
    // A fault in the very first row is more likely to be one of the whole file.
    const bool hint = !fed.record.plain_text && !slot.is_ambiguous && (any_good_row_ || !fed.record.columns);
    throw InputError(hint ? fmt::format("{}\n{}", fed.fault, kBadRowAdvice) : fed.fault);
  }
  if (bad_rows_++ == 0) first_fault_ = fed.fault;
  if (bad_rows_ <= kMostWarnings) pass_.reporter->warn("skipping " + fed.fault);
}

}  // namespace shoal
