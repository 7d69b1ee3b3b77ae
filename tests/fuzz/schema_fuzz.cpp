// The input is a JSON schema, or else a pattern. A reply under it must meet no dead end, and be JSON.
#include "grammar/replier.h"
#include "shoal/base/json.h"
#include "shoal/grammar/grammar.h"
#include "shoal/text/bpe/unicode.h"
#include "text/small_tokenizers.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using shoal::Json;
  static const shoal::Tokenizer tokenizer = shoal::test::byte_level_tokenizer().load();
  const std::string input(reinterpret_cast<const char*>(data), size);
  if (shoal::bpe::valid_prefix(input) != size) return 0;
  Json schema = shoal::json_or_null(input);
  if (!schema.is_object()) schema = {{"type", "string"}, {"pattern", input}, {"minLength", size % 4}};
  std::optional<shoal::Grammar> grammar;
  try {
    grammar = shoal::Grammar::json_schema(schema, {});
  } catch (const shoal::InputError&) {
    return 0;
  }
  constexpr int kLongest = 40;
  shoal::test::Replier replier(tokenizer, /*stop=*/tokenizer.size() - 1);
  if (const auto text = replier.random_reply(*grammar, "", kLongest)) shoal::parse_json(*text, "the reply");
  return 0;
}
