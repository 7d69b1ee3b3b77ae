// The edits made to a text before it is split: tokenizer.json's "normalizer".
#pragma once

#include <functional>
#include <vector>

#include "shoal/text/bpe/piece.h"
#include "shoal/text/bpe/setting.h"

namespace shoal::bpe {

class Normalizer {
 public:
  using Step = std::function<void(std::string_view text, EditedPiece& edits)>;

  explicit Normalizer(const Setting& setting);

  // The result points into the piece or into `storage`.
  Piece apply(Piece piece, std::vector<EditedPiece>& storage) const;

  // Whether no edit depends on, or reaches over, a space or an end of the text.
  bool is_local() const { return is_local_; }

 private:
  std::vector<Step> steps_;
  bool is_local_ = true;
};

}  // namespace shoal::bpe
