// The markers with which a chat template opens and ends turns, whether or not they are tokens.
#pragma once

#include <string>
#include <vector>

#include "shoal/text/text_codec.h"

namespace shoal::chat {

struct Markers {
  std::vector<std::string> all;  // such as <|im_start|>, in the order written; not tags that come in pairs
  std::string closing;           // the one that ends an answer, if any does
};

// None if there is no template, or it cannot write a plain conversation.
Markers markers_of(const TextCodec& codec);

}  // namespace shoal::chat
