// Tokenizers small enough to reason about, as the parts of a tokenizer.json.
#pragma once

#include <fmt/format.h>

#include <string>
#include <vector>

#include "shoal/text/bpe/unicode.h"
#include "shoal/text/tokenizer.h"
#include "support/files.h"

namespace shoal::test {

struct SmallTokenizer {
  std::vector<std::string> tokens;  // by id
  std::vector<std::string> merges;  // JSON values
  std::string model = R"("type": "BPE")";
  std::string added;
  std::string normalizer = "null";
  std::string pre_tokenizer = "null";
  std::string post_processor = "null";
  std::string decoder = "null";

  void add_merge(const std::string& left, const std::string& right) {
    tokens.push_back(left + right);
    merges.push_back(fmt::format(R"(["{}", "{}"])", left, right));
  }

  std::string vocab_json() const {
    std::vector<std::string> entries;
    for (const std::string& token : tokens) {
      const char* escape = token == "\"" || token == "\\" ? "\\" : "";
      entries.push_back(fmt::format(R"("{}{}": {})", escape, token, entries.size()));
    }
    return fmt::format("{{{}}}", fmt::join(entries, ","));
  }

  std::string json() const {
    return fmt::format(R"({{"added_tokens": [{}], "normalizer": {}, "pre_tokenizer": {}, "post_processor": {},
                            "decoder": {}, "model": {{{}, "vocab": {}, "merges": [{}]}}}})",
                       added, normalizer, pre_tokenizer, post_processor, decoder, model, vocab_json(),
                       fmt::join(merges, ","));
  }

  Tokenizer load() const {
    const TempDir folder;
    folder.write("tokenizer.json", json());
    return Tokenizer::load(folder.path());
  }
};

// Like GPT-2's.
inline SmallTokenizer byte_level_tokenizer() {
  SmallTokenizer small = {.pre_tokenizer = R"({"type": "ByteLevel", "add_prefix_space": false})",
                          .decoder = R"({"type": "ByteLevel"})"};
  for (int byte = 0; byte < 256; ++byte)
    small.tokens.push_back(bpe::spell_bytes(std::string(1, static_cast<char>(byte))));
  small.add_merge("b", "c");
  small.add_merge("a", "b");
  small.add_merge("a", "a");
  small.add_merge("aa", "aa");
  small.add_merge("Ġ", "ab");
  return small;
}

// Like Llama 2's.
inline SmallTokenizer sentence_piece_tokenizer() {
  SmallTokenizer small = {
      .tokens = {"<unk>", "<s>", "</s>", "▁", "a", "b"},
      .model = R"("byte_fallback": true, "unk_token": "<unk>")",
      .added =
          R"({"id": 1, "content": "<s>", "special": true}, {"id": 2, "content": "</s>", "special": true})",
      .normalizer = R"({"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"},
                       {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]})",
      .post_processor = R"({"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [1]}},
                           "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]})",
      .decoder =
          R"({"type": "Sequence", "decoders": [{"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
                    {"type": "ByteFallback"}, {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1}]})"};
  for (int byte = 0; byte < 256; ++byte) small.tokens.push_back(fmt::format("<0x{:02X}>", byte));
  small.add_merge("▁", "a");
  small.add_merge("▁a", "b");
  small.add_merge("▁", "▁");
  return small;
}

}  // namespace shoal::test
