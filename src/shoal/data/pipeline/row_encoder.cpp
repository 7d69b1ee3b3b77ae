#include "shoal/data/pipeline/row_encoder.h"

#include <algorithm>
#include <string>

#include "shoal/base/error.h"
#include "shoal/data/example.h"
#include "shoal/text/tokenizer.h"

namespace shoal {

RowEncoder::RowEncoder(const DataOptions& options, const DataContext& context, bool evaluating)
    : codec_(context.codec),
      vocab_size_(context.vocab_size),
      pack_(options.pack),
      from_scratch_(options.from_scratch),
      has_text_windows_(evaluating || !options.truncate_text),
      has_stride_(evaluating && options.stride > 0),
      eos_(context.eos_id) {
  if (!codec_) return;
  try {
    eos_ = codec_->eos_id();
  } catch (const InputError&) {
    eos_ = context.eos_id;  // eos() complains if a row turns out to need it
  }
  const Tokenizer& tokenizer = codec_->tokenizer();
  const std::vector<int32_t> bare = tokenizer.encode("a", false);
  const std::vector<int32_t> dressed = tokenizer.encode("a", true);
  opening_.assign(dressed.begin(), std::ranges::search(dressed, bare).begin());
  adds_leading_space_ = !bare.empty() && tokenizer.token_bytes(bare.front()).starts_with(' ');

  target_bytes_.resize(tokenizer.size());
  for (int32_t id = 0; id < tokenizer.size(); ++id)
    target_bytes_[id] = static_cast<uint32_t>(tokenizer.token_bytes(id).size());
  for (const std::vector<int32_t>& marks : {codec_->stop_tokens(), opening_}) {
    for (const int32_t id : marks) {
      if (id < 0 || id >= vocab_size_) continue;
      if (id >= std::ssize(target_bytes_)) target_bytes_.resize(id + 1);
      target_bytes_[id] = 1;
    }
  }
}

int32_t RowEncoder::eos() const {
  if (!eos_) {
    fail_input(
        "this row must end with an EOS token and the model names none; set eos_token_id in config.json");
  }
  return *eos_;
}

const TextCodec& RowEncoder::codec() const {
  if (!codec_) {
    fail_input("the model has no tokenizer, so rows must be `input_ids`; name one with --tokenizer");
  }
  return *codec_;
}

Piece RowEncoder::encode(const RowContent& row, DocumentPart part) const {
  Piece piece;
  piece.layout = layout_of(row, part);
  piece.part = part;
  std::visit([&](const auto& content) { append(content, piece); }, row);
  if (piece.layout == PieceLayout::packed && part.last) end_with_eos(piece);
  check_ids(piece.ids);
  check_ids(piece.labels);
  return piece;
}

PieceLayout RowEncoder::layout_of(const RowContent& row, DocumentPart part) const {
  if (std::holds_alternative<PreferenceRow>(row)) return PieceLayout::pair;
  if (std::holds_alternative<QuestionsRow>(row)) return PieceLayout::prompts;
  const bool is_text = std::holds_alternative<TextRow>(row);
  const bool packs =
      pack_ == Packing::automatic ? part.plain_text || (is_text && from_scratch_) : pack_ != Packing::off;
  if (packs) return PieceLayout::packed;
  return (is_text && has_text_windows_) || has_stride_ ? PieceLayout::windows : PieceLayout::whole;
}

void RowEncoder::append_text(std::string_view text, bool starts_document, Piece& piece) const {
  const Tokenizer& tokenizer = codec().tokenizer();
  if (starts_document || !adds_leading_space_) {
    const std::vector<int32_t> ids = tokenizer.encode(text, false);
    const bool has_opening = std::ranges::mismatch(opening_, ids).in1 == opening_.end();
    if (starts_document && !has_opening) piece.ids = opening_;
    piece.ids.insert(piece.ids.end(), ids.begin(), ids.end());
  } else {
    // Such a tokenizer would insert a space in mid-document. A line end takes it instead, and is left out.
    const Encoding encoding = tokenizer.encode_with_offsets("\n" + std::string(text), {});
    for (size_t i = 0; i < encoding.ids.size(); ++i) {
      if (encoding.offsets[i].end > 1) piece.ids.push_back(encoding.ids[i]);
    }
  }
}

void RowEncoder::append(const TextRow& row, Piece& piece) const {
  append_text(row.text, piece.part.first, piece);
  if (piece.part.last) end_once(eos(), 0, piece);
  piece.labels = piece.ids;
  if (!has_template()) return;
  const auto is_marker = [&](int32_t id) {
    return id != eos_ && std::ranges::binary_search(codec().turn_markers(), id) &&
           std::ranges::count(opening_, id) == 0;
  };
  if (std::ranges::any_of(piece.ids, is_marker) || (eos_ && std::ranges::count(piece.ids, *eos_) > 1))
    piece.notes.emplace_back("turn markers and special tokens inside a document are read as those tokens");
}

// The prompt is encoded alone, as it will be when the model is asked to complete it.
void RowEncoder::append(const PairRow& row, Piece& piece) const {
  append_text(row.prompt, true, piece);
  const size_t prompt_size = piece.ids.size();
  append_text(row.completion, row.prompt.empty(), piece);
  end_once(row.is_templated ? codec().end_of_answer() : eos(), prompt_size, piece);
  piece.labels = piece.ids;
  std::fill_n(piece.labels.begin(), prompt_size, kNoTarget);
}

void RowEncoder::append(const ChatRow& row, Piece& piece) const {
  TrainingTokens tokens = codec().encode_for_training(*row.messages, *row.tools, row.template_args);
  piece.ids = std::move(tokens.ids);
  piece.labels = piece.ids;
  for (size_t i = 0; i < piece.labels.size(); ++i) {
    if (!tokens.is_target[i]) piece.labels[i] = kNoTarget;
  }
  piece.is_conversation = true;
  piece.notes = std::move(tokens.notes);
}

void RowEncoder::append(const IdsRow& row, Piece& piece) const {
  if (row.ids.empty()) fail_input("`input_ids` is empty");
  piece.ids = row.ids;
  piece.labels = row.labels;
  if (piece.layout == PieceLayout::packed && piece.ids.back() != eos()) {
    piece.ids.push_back(eos());
    piece.labels.push_back(piece.labels.back() == kNoTarget ? kNoTarget : eos());
  }
}

void RowEncoder::append(const PreferenceRow& row, Piece& piece) const {
  for (const Dialogue* dialogue : {&row.chosen, &row.rejected}) {
    Piece side;
    std::visit([&](const auto& content) { this->append(content, side); }, *dialogue);
    piece.ids.insert(piece.ids.end(), side.ids.begin(), side.ids.end());
    piece.labels.insert(piece.labels.end(), side.labels.begin(), side.labels.end());
    piece.notes.insert(piece.notes.end(), side.notes.begin(), side.notes.end());
    piece.spans.push_back({piece.ids.size()});
  }
}

void RowEncoder::append(const QuestionsRow& row, Piece& piece) const {
  for (const Question& question : row.questions) {
    Piece prompt;
    if (const auto* chat = std::get_if<ChatRow>(&question.prompt)) {
      prompt.ids = codec().encode_prompt(*chat->messages, *chat->tools, chat->template_args);
    } else {
      append_text(std::get<PairRow>(question.prompt).prompt, true, prompt);
    }
    if (prompt.ids.empty()) fail_input("the prompt has no tokens");
    piece.ids.insert(piece.ids.end(), prompt.ids.begin(), prompt.ids.end());
    piece.spans.push_back({piece.ids.size(), question.record});
  }
  piece.labels.assign(piece.ids.size(), kNoTarget);
}

// The ids from `from` on may have their end already, and a line break after it.
void RowEncoder::end_once(int32_t end, size_t from, Piece& piece) const {
  const auto is_blank = [&](int32_t id) {
    return codec().tokenizer().token_bytes(id).find_first_not_of(" \n") == std::string::npos && id != end;
  };
  size_t size = piece.ids.size();
  while (size > from && is_blank(piece.ids[size - 1])) --size;
  if (size > from && piece.ids[size - 1] == end) {
    piece.ids.resize(size);
  } else {
    piece.ids.push_back(end);
  }
}

// Only a conversation can lack it by now, and the model is never asked to write past its end of turn.
void RowEncoder::end_with_eos(Piece& piece) const {
  if (!piece.ids.empty() && piece.ids.back() == eos()) return;
  piece.ids.push_back(eos());
  piece.labels.push_back(kNoTarget);
}

void RowEncoder::check_ids(const std::vector<int32_t>& ids) const {
  if (ids.empty()) return;
  const int32_t largest = std::ranges::max(ids);
  if (largest >= vocab_size_) {
    fail_input("token id {} is outside the model's vocabulary of {}; was it made by another tokenizer?",
               largest, vocab_size_);
  }
}

}  // namespace shoal
