#include "shoal/text/bpe/pre_tokenizer.h"

#include "shoal/text/bpe/pattern.h"
#include "shoal/text/bpe/unicode.h"

namespace shoal::bpe {
namespace {

constexpr std::string_view kPunctuation = R"([\p{P}$+<=>^`|~])";

// What becomes of the matches of a split.
enum class Delimiters : uint8_t { isolated, removed, contiguous, with_previous, with_next };

Delimiters delimiters_from(const Setting& setting) {
  const std::string name = setting.text_or("Isolated");
  if (name == "Isolated") return Delimiters::isolated;
  if (name == "Removed") return Delimiters::removed;
  if (name == "Contiguous") return Delimiters::contiguous;
  if (name == "MergedWithPrevious") return Delimiters::with_previous;
  if (name == "MergedWithNext") return Delimiters::with_next;
  setting.reject_as_unsupported();
}

// Whether two neighbouring parts, each a delimiter or not, are in one word.
bool parts_join(Delimiters delimiters, bool left, bool right) {
  return (delimiters == Delimiters::contiguous && left == right) ||
         (delimiters == Delimiters::with_previous && !left && right) ||
         (delimiters == Delimiters::with_next && left && !right);
}

struct SplitStep {
  Pattern pattern;
  Delimiters delimiters = Delimiters::isolated;
  bool invert = false;

  void operator()(const Piece& piece, const PreTokenizer::Sink& sink) const {
    size_t word_begin = 0;
    size_t word_end = 0;
    bool after_delimiter = false;
    const auto end_word = [&] {
      const bool removed = after_delimiter && delimiters == Delimiters::removed;
      if (word_begin < word_end && !removed) sink(piece.slice(word_begin, word_end));
      word_begin = word_end;
    };
    const auto add_part = [&](size_t end, bool delimiter) {
      if (!parts_join(delimiters, after_delimiter, delimiter)) end_word();
      word_end = end;
      after_delimiter = delimiter;
    };
    pattern.for_each_match(piece.bytes, [&](size_t begin, size_t end) {
      if (word_end < begin) add_part(begin, invert);
      add_part(end, !invert);
    });
    if (word_end < piece.bytes.size()) add_part(piece.bytes.size(), invert);
    end_word();
  }
};

// Turns spaces into `marker`, and starts the piece with one if it should and does not.
PreTokenizer::Step mark_spaces_step(std::string marker, Metaspace::Prepend prepend) {
  return [marker = std::move(marker), prepend](const Piece& piece, const PreTokenizer::Sink& sink) {
    const std::string_view text = piece.bytes;
    const bool wanted =
        prepend == Metaspace::Prepend::always || (prepend == Metaspace::Prepend::first && piece.first);
    EditedPiece edits;
    edits.start(piece);
    if (wanted && !text.starts_with(' ') && !text.starts_with(marker)) edits.replace(0, 0, marker);
    for (size_t at = text.find(' '); at != std::string_view::npos; at = text.find(' ', at + 1)) {
      edits.replace(at, at + 1, marker);
    }
    sink(edits.finish());
  };
}

}  // namespace

Metaspace::Metaspace(const Setting& setting) : replacement(setting["replacement"].text()) {
  if (replacement.empty() || first_character(replacement).size != replacement.size()) {
    setting["replacement"].reject("must be one character");
  }
  const Setting scheme = setting["prepend_scheme"];
  const std::string name = scheme.text_or("always");
  if (name != "always" && name != "first" && name != "never") scheme.reject_as_unsupported();
  if (name == "first") prepend = Prepend::first;
  if (name == "never" || !setting["add_prefix_space"].flag_or(true)) prepend = Prepend::never;
}

PreTokenizer::PreTokenizer(const Setting& setting) {
  for (const Setting& step : setting.steps("pretokenizers")) {
    if (byte_level_) step.reject("is not supported after ByteLevel");
    add_step(step);
  }
}

void PreTokenizer::add_step(const Setting& setting) {
  const std::string type = setting["type"].text();
  if (type == "ByteLevel") {
    byte_level_ = true;
    if (setting["add_prefix_space"].flag_or(true))
      steps_.push_back(mark_spaces_step(" ", Metaspace::Prepend::always));
    if (setting["use_regex"].flag_or(true)) {
      steps_.emplace_back(SplitStep{Pattern::regex(kGpt2Words)});
      finds_words_ = true;
    }
  } else if (type == "Split") {
    const SplitStep step{Pattern::from(setting["pattern"]), delimiters_from(setting["behavior"]),
                         setting["invert"].flag_or(false)};
    steps_.emplace_back(step);
    const bool isolates_words = step.pattern.finds_words() && step.delimiters == Delimiters::isolated;
    (isolates_words ? finds_words_ : has_other_steps_) = true;
  } else if (type == "Digits") {
    steps_.emplace_back(
        SplitStep{Pattern::regex(setting["individual_digits"].flag_or(false) ? "\\p{N}" : "\\p{N}+")});
  } else if (type == "Punctuation") {
    steps_.emplace_back(SplitStep{Pattern::regex(kPunctuation), delimiters_from(setting["behavior"])});
    has_other_steps_ = true;
  } else if (type == "Metaspace") {
    has_other_steps_ = true;
    const Metaspace metaspace(setting);
    steps_.push_back(mark_spaces_step(metaspace.replacement, metaspace.prepend));
    if (setting["split"].flag_or(true)) {
      steps_.emplace_back(SplitStep{Pattern::literal(metaspace.replacement), Delimiters::with_next});
    }
  } else {
    setting["type"].reject_as_unsupported();
  }
}

void PreTokenizer::split_from(size_t step, const Piece& piece, const Sink& sink) const {
  if (piece.bytes.empty()) return;
  if (steps_.empty()) {
    sink(piece);
  } else if (step + 1 == steps_.size()) {
    steps_[step](piece, sink);
  } else {
    steps_[step](piece, [&](const Piece& part) { split_from(step + 1, part, sink); });
  }
}

}  // namespace shoal::bpe
