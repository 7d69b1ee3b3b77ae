// What each token stands for: tokenizer.json's "decoder".
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "shoal/text/bpe/setting.h"

namespace shoal::bpe {

// Only decoders that treat each token alone, but for the start of the text, are accepted: those can stream.
class Decoder {
 public:
  explicit Decoder(const Setting& setting);

  // The bytes of a token in the middle of a text. An `added` token is not spelt in the byte-level alphabet.
  std::string bytes_of(std::string_view token, bool added) const;

  // Turns the bytes of the first token of a text into what is shown.
  void trim_first(std::string_view token, std::string& bytes) const;

 private:
  void add_step(const Setting& setting);

  std::vector<std::function<void(std::string& token, bool added)>> steps_;
  bool fused_ = false;
  std::string first_prefix_;  // dropped from the start of the text
  std::string first_marker_;  // Metaspace drops it throughout the first token
};

}  // namespace shoal::bpe
