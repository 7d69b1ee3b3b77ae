// The input is a tokenizer.json, a NUL and a text. All of it is also text for two sound tokenizers.
#include <array>
#include <cstdlib>

#include "shoal/base/error.h"
#include "shoal/text/bpe/unicode.h"
#include "shoal/text/tokenizer.h"
#include "text/small_tokenizers.h"

namespace {

using shoal::Tokenizer;

void encode_and_decode(const Tokenizer& tokenizer, std::string_view text) {
  const shoal::Encoding encoding = tokenizer.encode_with_offsets(text, {.add_special_tokens = true});
  if (encoding.ids != tokenizer.encode(text, true) || encoding.ids.size() != encoding.offsets.size())
    std::abort();
  size_t done = 0;
  for (const auto [begin, end] : encoding.offsets) {
    if (begin < done || end < begin || end > text.size()) std::abort();
    done = end;
  }
  const std::string decoded = tokenizer.decode(encoding.ids, false);
  if (shoal::bpe::valid_prefix(decoded) != decoded.size()) std::abort();
  const std::array literal = {shoal::ByteRange{text.size() / 3, text.size() / 2}};
  tokenizer.encode_with_offsets(text, {.literal = literal});
}

void load_and_use(std::string_view json, std::string_view text) {
  static const shoal::test::TempDir folder;
  folder.write("tokenizer.json", json);
  try {
    encode_and_decode(Tokenizer::load(folder.path()), text);
  } catch (const shoal::InputError&) {
    return;
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const Tokenizer byte_level = shoal::test::byte_level_tokenizer().load();
  static const Tokenizer sentence_piece = shoal::test::sentence_piece_tokenizer().load();
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const size_t split = std::min(input.find('\0'), size);
  load_and_use(input.substr(0, split), input.substr(split));

  encode_and_decode(sentence_piece, input);
  encode_and_decode(byte_level, input);
  std::string bytes;
  for (const shoal::TokenId id : byte_level.encode(input, false)) bytes += byte_level.token_bytes(id);
  if (bytes != input) std::abort();
  return 0;
}
