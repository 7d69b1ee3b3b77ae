// tests/python/test_schemas.py checks the same keywords against validators.
#include "grammar/grammar_fixture.h"

namespace shoal {
namespace {

Grammar of_pattern(const std::string& pattern) {
  return Grammar::json_schema({{"properties", {{"a", {{"type", "string"}, {"pattern", pattern}}}}}}, {});
}

TEST_F(GrammarTest, APatternTakesOnlyWhatAllValidatorsWould) {
  const auto check = [&](const char* pattern, Texts good, Texts bad) {
    expect(Grammar::json_schema({{"type", "string"}, {"pattern", pattern}}, {}), good, bad);
  };
  check(R"(^\d\D$)", {R"("1é")"}, {R"("٣a")", R"("1٣")", R"("1a\n")"});
  check(R"(^.\S$)", {R"("😀\u0001")", R"("\"\\")"}, {R"("\ra")", R"("a\u001c")", "\"a\u00A0\""});
  check("^(?!a$)", {R"("ab")"}, {R"("a")", R"("a\n")"});
  check(R"((?i)^[^k]\p{Lu}\x41\u{e9}\ud83d\ude00$)", {R"("aЖaé😀")"}, {R"("KЖaé😀")", R"("aжaé😀")"});
}

TEST_F(GrammarTest, APatternThatCannotBeEnforcedIsRefusedByName) {
  for (const auto& [pattern, problem] :
       std::initializer_list<std::pair<std::string, std::string>>{{R"((a)\1)", "backreference"},
                                                                  {"(?<=ab)c", "looks behind"},
                                                                  {"(?s).", "flags"},
                                                                  {"a{,2}", "count"},
                                                                  {"[[:alpha:]]", "read differently"},
                                                                  {"[b-a]", "range"},
                                                                  {R"(\p{Han})", "property"},
                                                                  {"(a", "lacks a )"},
                                                                  {"a)", "closes nothing"},
                                                                  {"[a", "ends too soon"},
                                                                  {"a++", "nothing to repeat"},
                                                                  {R"(\u12)", "hexadecimal"},
                                                                  {"a^", "no string"},
                                                                  {"a.{30}$", "too many states"},
                                                                  {"((a{999}){999}){999}", "too many states"},
                                                                  {"(((){999}){999}){999}", "too involved"},
                                                                  {std::string(99, '('), "deep"},
                                                                  {std::string(5000, 'a'), "longer"}}) {
    EXPECT_INPUT_ERROR(of_pattern(pattern), problem);
  }
  EXPECT_INPUT_ERROR(of_pattern("("), "#/properties/a: `pattern`");
  EXPECT_INPUT_ERROR(of(R"({"pattern": "^(ab)*$", "minLength": 5, "maxLength": 5})"), "no string");
  EXPECT_INPUT_ERROR(of(R"({"pattern": "a", "minLength": 1e9})"), "`minLength` is too large");
}

TEST_F(GrammarTest, Multiples) {
  const Grammar both =
      of(R"({"type": "integer", "minimum": -50, "allOf": [{"multipleOf": 4}, {"multipleOf": 1.5}]})");
  for (int number = -70; number < 130; ++number) {
    EXPECT_EQ(takes(both, tokenizer.encode(std::to_string(number), false)), number >= -50 && number % 12 == 0)
        << number;
  }
  expect(of(R"({"type": "number", "multipleOf": 0.01})"), {"19.99", "-0.070", "2500000"},
         {"0.001", "1e2", "10000000000000"});
  expect(of(R"({"enum": [3, 4, 4.5], "multipleOf": 1.5})"), {"3", "4.5"}, {"4"});
  EXPECT_INPUT_ERROR(of(R"({"multipleOf": 0})"), "`multipleOf` must be above 0");
  EXPECT_INPUT_ERROR(of(R"({"type": "integer", "multipleOf": 1000003})"), "too many states");
}

TEST_F(GrammarTest, UniqueItemsComeInAnyOrderAndOneSpelling) {
  expect(of(R"({"type": "array", "uniqueItems": true})"),
         {R"(["b", "a", "ab", "", 10, 1, 1.5, [1, 1], [1], {"a": 1}, null])"},
         {R"(["a", "b", "a"])", R"(["a","a"])", R"(["a", "\u0061"])", "[1,1]", "[1, 1.0]", "[0, -0]",
          "[[1, 2], [1,2]]"});
  expect(of(R"({"type": "array", "items": {"uniqueItems": true, "items": {"enum": [1, 2.0]}}})"),
         {"[[1, 2], [2, 1]]"}, {"[[1], [2, 2]]"});
  const std::string long_item = '"' + std::string(300, 'x') + '"';
  expect(of(R"({"uniqueItems": true})"), {fmt::format(R"([{}, "xx"])", long_item)},
         {fmt::format("[{0}, {0}]", long_item)});
}

TEST_F(GrammarTest, UniqueItemsMayUseUpTheirValues) {
  Json schema = {{"type", "array"}, {"uniqueItems", true}, {"minItems", 100}};
  for (int i = 0; i < 100; ++i)
    schema["items"]["enum"].push_back(fmt::format("{} fathoms under the keel", i));
  const Json reply = json(random_reply(Grammar::json_schema(schema, {})).value_or("[]"));
  EXPECT_TRUE(std::ranges::is_permutation(reply, schema["items"]["enum"]));
  schema["minItems"] = 101;
  EXPECT_INPUT_ERROR(Grammar::json_schema(schema, {}), "at #: `minItems` with `uniqueItems`");
}

TEST_F(GrammarTest, KeysAndTheirCount) {
  expect(of(R"({"type": "object", "minProperties": 2, "maxProperties": 3})"), {R"({"a": 1, "b": {"a": 1}})"},
         {R"({"a": 1})", R"({"a": 1, "a": 2})", R"({"a": 1, "b": 1, "c": 1, "d": 1})"});
  expect(of(R"({"properties": {"ab": {"type": "integer"}}, "patternProperties": {"^a": {"minimum": 5}}})"),
         {R"({"ab": 5, "ac": "x"})"}, {R"({"ab": 4})", R"({"ab": "x"})", R"({"ac": 4})"});
  EXPECT_INPUT_ERROR(of(R"({"propertyNames": {"pattern": "^[ab]$"}, "minProperties": 3})"),
                     "`minProperties`");
  EXPECT_INPUT_ERROR(
      of(R"({"type": "object", "allOf": [{"required": ["a"]}, {"additionalProperties": false}]})"),
      "at #, \"a\" is required but not allowed");
}

TEST_F(GrammarTest, ATupleOfDraft7AndNot) {
  expect(of(R"({"items": [{"const": 1}], "additionalItems": {"const": 2}})"), {"[1, 2, 2]"},
         {"[2]", "[1, 1]"});
  EXPECT_INPUT_ERROR(of(R"({"not": {"type": "null"}})"), "`not`");
  EXPECT_INPUT_ERROR(of(R"({"uniqueItems": true, "items": {"uniqueItems": true}})"),
                     "#/items: `uniqueItems`");
}

}  // namespace
}  // namespace shoal
