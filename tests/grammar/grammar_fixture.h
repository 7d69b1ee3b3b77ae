#pragma once

#include "grammar/replier.h"
#include "shoal/base/json.h"
#include "support/errors.h"
#include "text/small_tokenizers.h"

namespace shoal {

class GrammarTest : public ::testing::Test, public test::Replier {
 protected:
  using Texts = std::initializer_list<std::string_view>;

  GrammarTest() : Replier(make_tokenizer(), kStop) {}

  static constexpr TokenId kStop = 261;
  static constexpr TokenId kOtherSpecial = 262;

  // Has tokens that cross the borders between the parts of a JSON text.
  static Tokenizer make_tokenizer() {
    test::SmallTokenizer small = test::byte_level_tokenizer();
    small.added =
        R"({"id": 261, "content": "</s>", "special": true}, {"id": 262, "content": "<s>", "special": true},
        {"id": 263, "content": "[TOOL_CALLS]", "special": true}, {"id": 264, "content": "<tool_call>"},
        {"id": 265, "content": "\": \""}, {"id": 266, "content": "\"}"}, {"id": 267, "content": "1,"},
        {"id": 268, "content": "</think>"}, {"id": 269, "content": "<|python_tag|>", "special": true},
        {"id": 270, "content": "<|\"|>", "special": true}, {"id": 271, "content": "<|message|>", "special": true},
        {"id": 272, "content": "<｜tool▁calls▁begin｜>", "special": true},
        {"id": 273, "content": "｜DSML｜", "special": true}, {"id": 274, "content": "a\",\"a\""},
        {"id": 275, "content": "<|end|>", "special": true}, {"id": 276, "content": "<|channel|>", "special": true})";
    return small.load();
  }

  static Json json(std::string_view text) { return parse_json(text, "test"); }
  static Grammar of(std::string_view schema) { return Grammar::json_schema(json(schema), {}); }

  // In the tokenizer's own tokens, and byte by byte.
  void expect(const Grammar& grammar, Texts good, Texts bad) const {
    for (const bool is_good : {true, false}) {
      for (const std::string_view text : is_good ? good : bad) {
        std::vector<TokenId> bytes;
        for (const unsigned char byte : text) bytes.push_back(byte);
        EXPECT_EQ(takes(grammar, bytes), is_good) << text;
        EXPECT_EQ(takes(grammar, tokenizer.encode(text, false)), is_good) << text;
      }
    }
  }

  Json tools = json(R"([{"name": "ping"}, {"type": "function", "function": {"name": "tide", "parameters":
      {"properties": {"port": {"type": "string", "maxLength": 3}}, "required": ["port"]}}}])");
};

}  // namespace shoal
