#include "shoal/data/pipeline/row_cutter.h"

#include <algorithm>
#include <cmath>

#include "shoal/base/error.h"

namespace shoal {
namespace {

bool is_single_record(const Piece& piece) { return piece.part.first && piece.part.last; }

// A short last packed row is kept only if it is longer than this.
size_t longest_dropped_row(const DataOptions& options) {
  // 10 x (1 - 0.9) is meant to be 1, and comes out just below.
  constexpr double kRounding = 1e-9;
  return static_cast<size_t>(
      std::floor((static_cast<double>(options.seq_len) * (1 - options.max_padding_fraction)) + kRounding));
}

}  // namespace

RowCutter::RowCutter(const SourcePass& pass)
    : pass_(pass), seq_len_(pass.options().seq_len), stride_(seq_len_), pieces_(pass) {
  if (pass.corpus->use == DataUse::evaluation && pass.options().stride > 0) stride_ = pass.options().stride;
}

void RowCutter::start(uint64_t epoch, const RowMark& from) {
  pieces_.start(epoch, from.record);
  counts_ = {};
  current_.mark = from.record;
  used_ = resume_token_ = from.token;
  piece_open_ = false;
  window_.clear();
  fresh_ = 0;
  window_packed_ = from.lead >= 0;
  if (window_packed_) window_.push_back({from.lead, kNoTarget, true});
}

RowMark RowCutter::mark() const { return {current_.mark, used_, window_.empty() ? -1 : window_.back().id}; }

DataCounts RowCutter::counts() const {
  DataCounts counts = counts_;
  counts.bad_rows = pieces_.bad_rows();
  return counts;
}

std::optional<Example> RowCutter::next() {
  while (true) {
    if (!piece_open_ && !load_piece()) return flush();
    const Piece& piece = current_.piece;
    const bool fits = is_single_record(piece) && piece.ids.size() <= seq_len_;
    std::optional<Example> example;
    if (window_packed_ && piece.layout != Layout::packed) {
      example = flush();
    } else if (piece.layout == Layout::whole || (piece.layout == Layout::windows && fits)) {
      example = advance_whole();
    } else {
      example = advance_window();
    }
    if (example) return example;
  }
}

bool RowCutter::load_piece() {
  while (std::optional<MarkedPiece> next = pieces_.next()) {
    const Piece& piece = next->piece;
    if (is_single_record(piece) && std::ranges::count(piece.labels, kNoTarget) == std::ssize(piece.labels)) {
      ++counts_.dropped;
      continue;
    }
    if (piece.omits_calls) ++counts_.omitted_calls;
    if (piece.omits_tools) ++counts_.omitted_tools;
    current_ = std::move(*next);
    used_ = std::min(std::exchange(resume_token_, 0), current_.piece.ids.size());
    piece_open_ = true;
    return true;
  }
  return false;
}

std::optional<Example> RowCutter::advance_whole() {
  const Piece& piece = current_.piece;
  for (; used_ < piece.ids.size() && window_.size() < seq_len_; ++used_) {
    window_.push_back({piece.ids[used_], piece.labels[used_], false});
  }
  lost_end_ = lost_end_ || used_ < piece.ids.size();
  used_ = piece.ids.size();
  piece_open_ = false;
  if (!piece.part.last || window_.empty()) return std::nullopt;

  std::optional<Example> example = make_example(window_.size());
  window_.clear();
  if (std::exchange(lost_end_, false) && example) ++counts_.truncated;
  if (!example) ++counts_.dropped;
  return example;
}

std::optional<Example> RowCutter::advance_window() {
  const Piece& piece = current_.piece;
  window_packed_ = piece.layout == Layout::packed;
  const int32_t eos = window_packed_ ? pass_.corpus->encoder.eos() : -1;
  const bool masked = window_packed_ && pass_.options().pack != Packing::unmasked;
  if (window_packed_ && window_.empty()) window_.push_back({eos, kNoTarget, true});

  while (used_ < piece.ids.size()) {
    const int32_t id = piece.ids[used_];
    const bool separates = id == eos && (!piece.is_conversation || used_ + 1 == piece.ids.size());
    if (!window_.empty()) ++fresh_;
    window_.push_back({id, piece.labels[used_++], masked && separates});
    if (window_.size() > seq_len_) return cut_window();
  }
  piece_open_ = false;
  return !window_packed_ && piece.part.last ? flush() : std::nullopt;
}

std::optional<Example> RowCutter::cut_window() {
  std::optional<Example> example = make_example(window_.size() - 1);
  if (!example && window_packed_) ++counts_.dropped;
  // What stays is context for the next window, and has been scored.
  window_.erase(window_.begin(), window_.begin() + static_cast<ptrdiff_t>(std::min(stride_, window_.size())));
  for (Token& token : window_) token.label = kNoTarget;
  fresh_ = 0;
  return example;
}

std::optional<Example> RowCutter::flush() {
  std::optional<Example> example;
  if (fresh_ > 0 && window_packed_ && window_.size() - 1 <= longest_dropped_row(pass_.options())) {
    ++counts_.dropped;
  } else if (fresh_ > 0) {
    example = cut_window();
  }
  window_.clear();
  fresh_ = 0;
  window_packed_ = false;
  return example;
}

// Of the window's first tokens; nothing if none of them has a target.
std::optional<Example> RowCutter::make_example(size_t inputs) {
  Example example;
  example.inputs.resize(inputs);
  example.targets.resize(inputs);
  example.positions.resize(inputs);
  int64_t targets = 0;
  for (size_t i = 0; i < inputs; ++i) {
    example.inputs[i] = window_[i].id;
    example.positions[i] = i == 0 || window_[i].opens_segment ? 0 : example.positions[i - 1] + 1;
    example.targets[i] = i + 1 < window_.size() ? window_[i + 1].label : kNoTarget;
    if (example.targets[i] == kNoTarget) continue;
    ++targets;
    example.target_bytes += pass_.corpus->encoder.target_bytes(example.targets[i]);
  }
  if (targets == 0) return std::nullopt;
  ++counts_.examples;
  counts_.tokens += static_cast<int64_t>(inputs);
  counts_.targets += targets;
  counts_.longest = std::max(counts_.longest, static_cast<int64_t>(inputs));
  return example;
}

void RowCutter::fail_empty() const {
  const std::string& name = pass_.source().name;
  const DataOptions& options = pass_.options();
  if (counts_.dropped > 0 && current_.piece.layout == Layout::packed && options.max_padding_fraction < 1) {
    fail_input(
        "{} is too short to fill one packed row of {} tokens; lower --seq-len or raise "
        "--max-padding-fraction",
        name, seq_len_);
  }
  if (counts_.dropped > 0) {
    fail_input(
        "every example of {} was dropped ({} in all): none has a target within its first {} tokens.\n"
        "Raise --seq-len, or check that the rows have answers (in a chat, with the role `assistant`).",
        name, counts_.dropped, seq_len_);
  }
  if (pieces_.bad_rows() > 0) {
    fail_input("every row of {} is bad ({} in all). The first:\n{}", name, pieces_.bad_rows(),
               pieces_.first_fault());
  }
  if (options.valid_fraction > 0) {
    fail_input("{} has no rows left to train on; lower --valid-fraction", name);
  }
  fail_input("{} has no rows", name);
}

}  // namespace shoal
