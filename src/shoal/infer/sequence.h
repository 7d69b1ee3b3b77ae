// One sequence that has a decoder to itself.
#pragma once

#include "shoal/infer/decoder.h"

namespace shoal {

class Sequence {
 public:
  explicit Sequence(Decoder& decoder);

  // The token after `history`, which must not be empty and must fit the cache. Whatever `history` shares
  // with the one before is not computed again, so a chat pays only for its new turn.
  ChosenToken next(std::span<const int32_t> history, const Sampling& sampling);

 private:
  Decoder& decoder_;
  std::vector<int32_t> pages_;
  std::vector<int32_t> cached_;
};

}  // namespace shoal
