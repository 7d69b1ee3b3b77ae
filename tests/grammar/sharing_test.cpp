// What the constraints of one grammar share, and the memory that they hold.
#include <malloc.h>

#include "grammar/grammar_fixture.h"

// Present under a sanitizer, which has a heap of its own.
extern "C" [[gnu::weak]] size_t __sanitizer_get_current_allocated_bytes();

namespace shoal {
namespace {

size_t allocated_bytes() {
  if (__sanitizer_get_current_allocated_bytes != nullptr) return __sanitizer_get_current_allocated_bytes();
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

Json many_alternatives(const char* keyword) {
  Json schema;
  for (int i = 0; i < 250; ++i) {
    schema[keyword].push_back(
        {{"type", "object"},
         {"properties",
          {{"a", {{"type", "string"}, {"maxLength", 1 + i}}}, {"kind", {{"const", std::to_string(i)}}}}},
         {"required", {"a", "kind"}}});
  }
  return schema;
}

TEST_F(GrammarTest, ALongReplyOutlivesTheAutomatonsMemory) {
  const std::string longest = '"' + std::string(1200, 'x') + '"';
  const Grammar grammar = of(R"({"type": "string", "maxLength": 1200})");
  EXPECT_TRUE(takes(grammar, tokenizer.encode(longest, false)));
  EXPECT_FALSE(takes(grammar, tokenizer.encode("\"x" + longest.substr(1), false)));
}

TEST_F(GrammarTest, ManyAlternativesStayOpen) {
  const Grammar grammar = Grammar::json_schema(many_alternatives("oneOf"), {});
  for (const int kind : {0, 1, 249})
    EXPECT_EQ(takes(grammar, tokenizer.encode(fmt::format(R"({{"a":"éx","kind":"{}"}})", kind), false)),
              kind > 0);
}

TEST_F(GrammarTest, AConstraintIsNotDisturbedByOthersOrByGuesses) {
  constexpr std::string_view kSchema =
      R"({"type": "array", "prefixItems": [{"type": "string", "minLength": 150},
      {"type": "array", "uniqueItems": true, "minItems": 9, "items": {"type": "integer", "minimum": 0, "maximum": 11}}],
      "minItems": 2, "maxItems": 2})";
  const Grammar grammar = of(kSchema);
  std::vector<std::array<std::shared_ptr<TokenConstraint>, 2>> pairs(4);
  for (auto& pair : pairs) pair = {vocabulary.constrain(grammar), vocabulary.constrain(of(kSchema))};
  std::mt19937 random(1);
  for (int step = 0; step < 3000; ++step) {
    auto& [shared, alone] = pairs[random() % pairs.size()];
    const std::vector<TokenId> tokens = allowed_by(*shared);
    ASSERT_EQ(tokens, allowed_by(*alone));
    const TokenId token = tokens.at(random() % tokens.size());
    if (token == kStop) continue;
    std::vector<uint32_t> guessed(mask_words(tokenizer.size()));
    std::vector<uint32_t> actual = guessed;
    ASSERT_TRUE(shared->allow_after({&token, 1}, guessed));
    shared->accept(token);
    alone->accept(token);
    alone->allow(actual);
    ASSERT_EQ(guessed, actual);
  }
}

TEST_F(GrammarTest, BytesIsAnUpperBound) {
  constexpr int kAnswers = 3;
  constexpr int kVocabulary = 150'000;
  const Json full_set = json(R"({"type": "array", "uniqueItems": true, "minItems": 128,
                                 "items": {"type": "string", "minLength": 260, "maxLength": 260}})");
  const Json tangle = json(R"({"anyOf": [{"type": "array", "items": {"$ref": "#"}, "minItems": 1},
      {"type": "array", "items": {"$ref": "#"}, "maxItems": 9}, {"type": "integer"}]})");
  for (const auto& [schema, steps] :
       {std::pair(many_alternatives("anyOf"), 12), {full_set, 1000}, {tangle, 60}}) {
    const size_t before = allocated_bytes();
    const Grammar grammar = Grammar::json_schema(schema, {});
    std::vector<std::shared_ptr<TokenConstraint>> constraints;
    size_t most = 0;
    std::mt19937 random(1);
    for (int answer = 0; answer < kAnswers; ++answer) {
      TokenConstraint& constraint = *constraints.emplace_back(vocabulary.constrain(grammar));
      for (int step = 0; step < steps; ++step) {
        if (step % 50 < 2) most = std::max(most, allocated_bytes());
        std::vector<uint32_t> mask(mask_words(kVocabulary));
        constraint.allow(mask);
        auto token = static_cast<TokenId>(random() % 256);
        for (int tries = 0; tries < 256 && (mask[token / 32] >> (token % 32) & 1) == 0; ++tries)
          token = (token + 1) % 256;
        if ((mask[token / 32] >> (token % 32) & 1) != 0) constraint.accept(token);
      }
    }
    const size_t bound = grammar.bytes(kAnswers, kVocabulary);
    EXPECT_LE(most - before, bound);
    EXPECT_GE(most - before, bound / 4);
  }
  EXPECT_LE(Grammar::calls({tools, call_format("Hermes"), true}, {}).bytes(1, kVocabulary), 1 << 20);
}

}  // namespace
}  // namespace shoal
