// Tokens and log-probabilities as JSON can carry them.
#pragma once

#include <algorithm>
#include <string>

#include "shoal/base/error.h"
#include "shoal/text/bpe/unicode.h"
#include "shoal/text/tokenizer.h"

namespace shoal::serving {

// A token that is only part of a character is spelt as OpenAI does: "bytes:\xf0\x9f".
inline std::string token_text(const Tokenizer& tokenizer, TokenId token) {
  const std::string_view bytes = tokenizer.token_bytes(token);
  if (bpe::valid_prefix(bytes) == bytes.size()) return std::string(bytes);
  std::string text = "bytes:";
  for (const unsigned char byte : bytes) text += fmt::format("\\x{:02x}", byte);
  return text;
}

// JSON has no minus infinity.
inline float finite_log_prob(float log_prob) { return std::max(log_prob, -9999.0F); }

// To the text of a JSON list's items, or of an object's members.
inline void add_item(std::string& items, std::string_view item) {
  if (!items.empty()) items += ',';
  items += item;
}

}  // namespace shoal::serving
