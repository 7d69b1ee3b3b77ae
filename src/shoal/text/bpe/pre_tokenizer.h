// Cuts a text into the words that merges stay within: tokenizer.json's "pre_tokenizer".
#pragma once

#include <functional>
#include <vector>

#include "shoal/text/bpe/piece.h"
#include "shoal/text/bpe/setting.h"

namespace shoal::bpe {

class PreTokenizer {
 public:
  using Sink = std::function<void(const Piece&)>;
  using Step = std::function<void(const Piece&, const Sink&)>;

  explicit PreTokenizer(const Setting& setting);

  // Whether the vocabulary spells bytes. The words stay raw all the same: the merger looks their bytes up.
  bool byte_level() const { return byte_level_; }

  // Whether a space after a letter or digit is known to start a word, whatever stands further away.
  bool cuts_at_spaces() const { return finds_words_ && !has_other_steps_; }

  // Calls `sink` with each word in turn. None is empty.
  void split(const Piece& piece, const Sink& sink) const { split_from(0, piece, sink); }

 private:
  void add_step(const Setting& setting);
  void split_from(size_t step, const Piece& piece, const Sink& sink) const;

  std::vector<Step> steps_;
  bool byte_level_ = false;
  bool finds_words_ = false;
  bool has_other_steps_ = false;  // than those that find words, split off digits or add a first space
};

// The settings of a Metaspace step, which pre-tokenizers and decoders share.
struct Metaspace {
  enum class Prepend : uint8_t { always, first, never };

  explicit Metaspace(const Setting& setting);

  std::string replacement;
  Prepend prepend = Prepend::always;
};

}  // namespace shoal::bpe
