// Text to token ids and back, as transformers' AutoTokenizer does for the same folder.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "shoal/text/text_folders.h"

namespace shoal {

// Tokens that a tokenizer gains beyond its files'. Those that it lacks take the next ids, the special ones
// first.
struct NewTokens {
  std::vector<std::string> special;
  std::vector<std::string> ordinary;

  bool empty() const { return special.empty() && ordinary.empty(); }
};

namespace bpe {
struct Pipeline;
}  // namespace bpe

using TokenId = int32_t;

// The bytes [begin, end) of a text.
struct ByteRange {
  size_t begin = 0;
  size_t end = 0;

  bool operator==(const ByteRange&) const = default;
};

// A token that is looked for in the text before the rest is split.
struct AddedToken {
  std::string content;
  TokenId id = 0;
  bool special = false;
  bool lstrip = false;       // swallows the white space before it
  bool rstrip = false;       // swallows the white space after it
  bool single_word = false;  // does not match inside a word
  bool normalized = false;   // is looked for in the normalised text
};

struct EncodeOptions {
  // Whether to add what the tokenizer puts around a text, such as a BOS.
  bool add_special_tokens = false;
  // No special token that overlaps one of these ranges is matched: it stays ordinary text.
  // The ranges change nothing else, so words and merges run across their edges. Any order.
  std::span<const ByteRange> literal = {};
  // If given, those ranges hold back these added tokens, special or not, and no others. Sorted.
  std::optional<std::span<const TokenId>> literal_tokens = std::nullopt;
};

struct Encoding {
  std::vector<TokenId> ids;
  // The input bytes behind each id; begins and ends never decrease. A token includes its leading space, and
  // an added token the white space it swallows. What the tokenizer inserts, such as a BOS, has an empty
  // range.
  std::vector<ByteRange> offsets;
};

// Immutable, cheap to copy, and usable from many threads at once.
class Tokenizer {
 public:
  // Reads tokenizer.json, or vocab.json and merges.txt, and the settings beside them.
  // Throws InputError if they are absent or damaged, or use something that is not supported.
  static Tokenizer load(const TextFolders& folders, const NewTokens& more = {});

  // Added tokens in the text are matched. Any bytes are accepted: one that is not UTF-8 is encoded as that
  // byte.
  std::vector<TokenId> encode(std::string_view text, bool add_special_tokens) const;
  Encoding encode_with_offsets(std::string_view text, const EncodeOptions& options) const;

  // The last place known to divide the text, or any that contains it, into two whose ids are together those
  // of the whole, special tokens not being added. 0 if there is none, as always with SentencePiece.
  size_t last_cut(std::string_view text) const;

  // Always valid UTF-8: broken sequences become U+FFFD. An id without a token gives nothing.
  std::string decode(std::span<const TokenId> ids, bool skip_special) const;

  // One more than the largest id. A model's embedding may have more rows.
  int32_t size() const;

  // Tokens as the vocabulary spells them ("Ġthe", "▁the", "<0x0A>"). An id without a token gives "".
  std::optional<TokenId> token_id(std::string_view token) const;
  std::string_view token(TokenId id) const;
  // What the token adds in the middle of a text (" the", "\n"), which may be part of a character.
  std::string_view token_bytes(TokenId id) const;

  bool is_special(TokenId id) const;
  // In order of id.
  const std::vector<AddedToken>& added_tokens() const;

  std::optional<TokenId> bos_id() const;
  std::optional<TokenId> eos_id() const;
  // {"bos_token": "<s>", ...} as chat templates see them; a token that is not set is absent.
  const std::map<std::string, std::string>& named_tokens() const;

  // Whether load() added any that the files lack.
  bool has_new_tokens() const;

  // By name, the text of the files that load() read, but for config.json, with any new tokens.
  std::map<std::string, std::string> saved_files() const;
  // What a copy's tokenizer_config.json needs so that it stays the same beside another config.json, or none.
  const std::map<std::string, std::string>& pinned_settings() const;

 private:
  friend class StreamDecoder;
  explicit Tokenizer(std::shared_ptr<const bpe::Pipeline> pipeline);

  std::shared_ptr<const bpe::Pipeline> pipeline_;
};

// Decodes token by token. The pieces from push() and finish(), joined, equal Tokenizer::decode() of the same
// ids.
class StreamDecoder {
 public:
  // With a `prompt`, the pieces are what the pushed tokens add to its text: a leading space that decode()
  // would drop at the start of a text is kept, and a character that the prompt leaves unfinished is
  // completed.
  StreamDecoder(Tokenizer tokenizer, bool skip_special, std::span<const TokenId> prompt = {});

  // The complete characters that this token brings; often "" in the middle of an emoji.
  std::string push(TokenId id);
  // What was held back: U+FFFD for a character that was cut off, and otherwise "".
  std::string finish();

 private:
  Tokenizer tokenizer_;
  bool skip_special_;
  bool at_start_ = true;
  std::string pending_;
};

}  // namespace shoal
