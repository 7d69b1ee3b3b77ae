#include "shoal/text/tokenizer.h"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <iterator>
#include <sstream>
#include <thread>
#include <utility>

#include "shoal/base/hash.h"
#include "support/files.h"
#include "text/small_tokenizers.h"

namespace shoal::test {
namespace {

using TokenNames = std::vector<std::string>;

TokenNames names_of(const Tokenizer& tokenizer, std::span<const TokenId> ids) {
  TokenNames names;
  for (const TokenId id : ids) names.emplace_back(tokenizer.token(id));
  return names;
}

// The tokens of a text, joined with '|'.
std::string tokens_of(const Tokenizer& tokenizer, std::string_view text, const EncodeOptions& options = {}) {
  return fmt::to_string(
      fmt::join(names_of(tokenizer, tokenizer.encode_with_offsets(text, options).ids), "|"));
}

// The input behind each token, joined with '|'.
std::string sources_of(const Tokenizer& tokenizer, std::string_view text, const EncodeOptions& options = {}) {
  TokenNames sources;
  for (const auto [begin, end] : tokenizer.encode_with_offsets(text, options).offsets) {
    sources.emplace_back(text.substr(begin, end - begin));
  }
  return fmt::to_string(fmt::join(sources, "|"));
}

void expect_reference_vectors(const std::string& folder, const std::string& name) {
  const Tokenizer tokenizer = Tokenizer::load(shared_data() / "tokenizers" / folder);
  const std::string stem = shared_data() / "tokenizer_vectors" / ("ggml-vocab-" + name + ".gguf");
  const std::string texts = read_file(stem + ".inp");
  std::istringstream lines(read_file(stem + ".out"));
  constexpr std::string_view kSeparator = "\n__ggml_vocab_test__\n";
  int cases = 0;
  size_t begin = 0;
  for (std::string line; std::getline(lines, line); ++cases) {
    const std::string text = texts.substr(begin, texts.find(kSeparator, begin) - begin);
    begin += text.size() + kSeparator.size();
    std::istringstream numbers(line);
    const std::vector<TokenId> ids(std::istream_iterator<TokenId>(numbers), {});
    EXPECT_EQ(tokenizer.encode(text, false), ids) << text;
    EXPECT_EQ(tokenizer.decode(ids, false), text);
  }
  EXPECT_EQ(cases, 46);
}

TEST(Tokenizer, MatchesTheReferenceVectors) {
  SKIP_WITHOUT_SHARED_DATA();
  expect_reference_vectors("gpt2", "gpt-2");
  expect_reference_vectors("phi-3-mini", "phi-3");
  expect_reference_vectors("qwen2.5", "qwen2");
}

TEST(Tokenizer, MergesByRankThenFromTheLeft) {
  const Tokenizer tokenizer = byte_level_tokenizer().load();
  EXPECT_EQ(tokens_of(tokenizer, "abc"), "a|bc");
  EXPECT_EQ(tokens_of(tokenizer, "aaaaaaa"), "aaaa|aa|a");
  EXPECT_EQ(tokens_of(tokenizer, "ab ab"), "ab|Ġab");
  EXPECT_TRUE(tokenizer.encode("", true).empty());
}

TEST(Tokenizer, IgnoreMergesTakesAWholeWord) {
  SmallTokenizer small = byte_level_tokenizer();
  small.tokens.emplace_back("Ġxyz");
  EXPECT_EQ(tokens_of(small.load(), " xyz"), "Ġ|x|y|z");
  small.model = R"("ignore_merges": true)";
  EXPECT_EQ(tokens_of(small.load(), " xyz xyzx"), "Ġxyz|Ġ|x|y|z|x");
}

TEST(Tokenizer, UnknownCharactersFallBackToBytesOrFuse) {
  SmallTokenizer small = sentence_piece_tokenizer();
  EXPECT_EQ(tokens_of(small.load(), "ab é"), "▁ab|▁|<0xC3>|<0xA9>");
  small.model = R"("unk_token": "<unk>")";
  EXPECT_EQ(tokens_of(small.load(), "aéé"), "▁a|<unk>|<unk>");
  small.model += R"(, "fuse_unk": true)";
  EXPECT_EQ(sources_of(small.load(), "aéébé"), "a|éé|b|é");
}

TEST(Tokenizer, MergesMayRunAcrossSentencePieceWords) {
  SmallTokenizer small = sentence_piece_tokenizer();
  small.add_merge("▁a", "▁a");
  EXPECT_EQ(tokens_of(small.load(), "a a"), "▁a▁a");
}

TEST(Tokenizer, MetaspaceMarksTheFirstWord) {
  SmallTokenizer small = sentence_piece_tokenizer();
  small.normalizer = "null";
  small.pre_tokenizer = small.decoder =
      R"({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"})";
  small.added += R"(, {"id": 300, "content": "<a b>"})";
  const Tokenizer tokenizer = small.load();
  EXPECT_EQ(tokens_of(tokenizer, "ab  a</s>ab"), "▁ab|▁|▁a|</s>|a|b");
  for (const char* text : {"ab a", "<a b> a"})
    EXPECT_EQ(tokenizer.decode(tokenizer.encode(text, false), false), text);
}

TEST(Tokenizer, Normalizers) {
  const auto normalized = [](const std::string& normalizer, std::string_view text) {
    SmallTokenizer small = byte_level_tokenizer();
    small.normalizer = normalizer;
    const Tokenizer tokenizer = small.load();
    return tokenizer.decode(tokenizer.encode(text, false), false);
  };
  EXPECT_EQ(normalized(R"({"type": "NFC"})", "e\u0301 \u1112\u1161\u11ab ﬁ"), "\u00e9 \ud55c ﬁ");
  EXPECT_EQ(normalized(R"({"type": "NFD"})", "\u00e9\u0323"), "e\u0323\u0301");
  EXPECT_EQ(normalized(R"({"type": "NFKC"})", "ﬁ ｶﾞ"), "fi \u30ac");
  EXPECT_EQ(normalized(R"({"type": "NFKD"})", "½"), "1⁄2");
  EXPECT_EQ(normalized(R"({"type": "Lowercase"})", "AÉİ"), "aéi\u0307");
  EXPECT_EQ(normalized(R"({"type": "Strip", "strip_left": true, "strip_right": false})", "\u3000 a "), "a ");
  EXPECT_EQ(normalized(R"({"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": "_"})", "a   b c"),
            "a_b c");
}

TEST(Tokenizer, SplitBehaviours) {
  // Every word that can result is a token, so the tokens show the words.
  SmallTokenizer small = {.tokens = {"a", "b", "-", "--", "a-", "-b"}, .model = R"("ignore_merges": true)"};
  const auto words = [&](std::string_view behavior, bool invert = false) {
    small.pre_tokenizer =
        fmt::format(R"({{"type": "Split", "pattern": {{"String": "-"}}, "behavior": "{}", "invert": {}}})",
                    behavior, invert);
    return tokens_of(small.load(), "a--b");
  };
  EXPECT_EQ(words("Isolated"), "a|-|-|b");
  EXPECT_EQ(words("Removed"), "a|b");
  EXPECT_EQ(words("Removed", true), "-|-");
  EXPECT_EQ(words("Contiguous"), "a|--|b");
  EXPECT_EQ(words("MergedWithPrevious"), "a-|-|b");
  EXPECT_EQ(words("MergedWithNext"), "a|-|-b");
}

TEST(Tokenizer, AddedTokenFlags) {
  SmallTokenizer small = byte_level_tokenizer();
  small.normalizer = R"({"type": "Lowercase"})";
  small.added =
      R"({"id": 300, "content": "<l>", "lstrip": true}, {"id": 301, "content": "<r>", "rstrip": true},
                   {"id": 302, "content": "xy", "single_word": true}, {"id": 303, "content": "<r>>"},
                   {"id": 304, "content": "<raw>", "normalized": false})";
  const Tokenizer tokenizer = small.load();
  EXPECT_EQ(sources_of(tokenizer, "a \n<l> <r>\t b"), "a| \n<l>| |<r>\t |b");
  EXPECT_EQ(tokens_of(tokenizer, "xy éxy"), "xy|Ġ|Ã|©|x|y");
  EXPECT_EQ(tokens_of(tokenizer, "<R>><raw><RAW>"), "<r>>|<raw>|<|r|a|w|>");
  EXPECT_EQ(tokenizer.size(), 305);
  EXPECT_EQ(tokenizer.token(299), "");
}

TEST(Tokenizer, LiteralRangesHideOnlySpecialTokens) {
  SmallTokenizer small = byte_level_tokenizer();
  small.normalizer = R"({"type": "NFKC"})";
  small.added = R"({"id": 300, "content": "<s>", "special": true}, {"id": 301, "content": "<t>"},
                   {"id": 302, "content": "<n>", "special": true, "normalized": true})";
  const Tokenizer tokenizer = small.load();
  const auto with_literal = [&](std::string_view text, const std::vector<ByteRange>& literal) {
    return tokens_of(tokenizer, text, {.literal = literal});
  };
  EXPECT_EQ(with_literal("<s><s><t><s>", {{3, 9}}), "<s>|<|s|>|<t>|<s>");
  EXPECT_EQ(with_literal("<s><s><s>", {{8, 9}, {0, 1}, {4, 4}}), "<|s|>|<s>|<|s|>");
  EXPECT_EQ(with_literal("<s><s>", {{0, 6}, {1, 2}}), "<|s|>|<|s|>");
  EXPECT_EQ(with_literal("＜n＞<n>", {{0, 7}}), "<|n|>|<n>");
  EXPECT_EQ(with_literal("aaaa", {{1, 3}}), "aaaa");
}

TEST(Tokenizer, OffsetsPointIntoTheInput) {
  const Tokenizer tokenizer = sentence_piece_tokenizer().load();
  EXPECT_EQ(tokens_of(tokenizer, "ab ab</s>b", {.add_special_tokens = true}), "<s>|▁ab|▁ab|</s>|▁|b");
  EXPECT_EQ(sources_of(tokenizer, "ab ab</s>b", {.add_special_tokens = true}), "|ab| ab|</s>||b");
}

TEST(Tokenizer, DescribesItsTokens) {
  const Tokenizer tokenizer = sentence_piece_tokenizer().load();
  EXPECT_EQ(tokenizer.token_bytes(tokenizer.token_id("▁ab").value_or(-1)), " ab");
  EXPECT_EQ(tokenizer.token_bytes(tokenizer.token_id("<0xC3>").value_or(-1)), "\xC3");
  EXPECT_EQ(tokenizer.token_id("absent"), std::nullopt);
  EXPECT_TRUE(tokenizer.is_special(1));
  EXPECT_FALSE(tokenizer.is_special(-1));
  const std::vector<TokenId> ids = tokenizer.encode("ab</s>", true);
  EXPECT_EQ(tokenizer.decode(ids, false), "<s> ab</s>");
  EXPECT_EQ(tokenizer.decode(ids, true), "ab");
  EXPECT_EQ(tokenizer.decode(std::vector{-5, tokenizer.size()}, false), "");
}

TEST(Tokenizer, TakesHugeWordsAndRunsOfSpace) {
  constexpr size_t kSize = 1 << 16;
  SmallTokenizer small = byte_level_tokenizer();
  EXPECT_EQ(small.load().encode(std::string(kSize, 'a'), false).size(), kSize / 4);
  EXPECT_EQ(small.load().encode(std::string(kSize, ' ') + "ab", false).size(), kSize);
  // A repeated group overflows the stack of PCRE2's compiled code.
  small.pre_tokenizer = R"({"type": "Split", "pattern": {"Regex": "(?:a|bc)+"}})";
  EXPECT_EQ(small.load().encode(std::string(kSize, 'a'), false).size(), kSize / 4);
}

// GPT-2's, Qwen2's and Llama 3's, as JSON strings hold them.
std::vector<std::string> word_expressions() {
  std::vector<std::string> all = {
      R"('s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+)"};
  for (const std::string digits : {"", "{1,3}"}) {
    all.push_back(R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N})" + digits +
                  R"(| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+)");
  }
  return all;
}

// It puts a space before each word, so the ids show where words start.
SmallTokenizer split_by(const std::string& expression) {
  SmallTokenizer small = byte_level_tokenizer();
  small.normalizer = R"({"type": "NFKC"})";
  small.added =
      R"({"id": 300, "content": "<a", "lstrip": true}, {"id": 301, "content": "c", "single_word": true})";
  small.pre_tokenizer = R"({"type": "Sequence", "pretokenizers": [{"type": "Split", "pattern": {"Regex": ")" +
                        expression + R"("}}, {"type": "ByteLevel", "use_regex": false}]})";
  return small;
}

std::string awkward_text() {
  const TokenNames parts = {"a", "ab", "Z",      "c",      " ",      " ",  " ",   "\n", "\r",
                            "'", "s",  "1",      "23",     ".",      "<a", "@",   "[",  "`",
                            "{", "é",  "\u0301", "\u00a8", "\u00a0", "字", "\xff"};
  std::string text;
  for (uint64_t i = 0; i < 6000; ++i) text += parts[random_bits(0, i) % parts.size()];
  return text;
}

TEST(Tokenizer, KnownExpressionsSplitAsAnyOther) {
  for (const std::string& expression : word_expressions()) {
    const Tokenizer unknown = split_by("(?:" + expression + ")").load();
    EXPECT_EQ(split_by(expression).load().encode(awkward_text(), false),
              unknown.encode(awkward_text(), false));
  }
}

TEST(Tokenizer, CutsKeepTheIds) {
  std::vector<SmallTokenizer> kinds = {byte_level_tokenizer(), byte_level_tokenizer()};
  kinds[1].pre_tokenizer =
      R"({"type": "Sequence", "pretokenizers": [{"type": "Digits"}, {"type": "ByteLevel"}]})";
  for (const std::string& expression : word_expressions()) kinds.push_back(split_by(expression));
  const std::string text = awkward_text();
  for (const SmallTokenizer& kind : kinds) {
    const Tokenizer tokenizer = kind.load();
    std::vector<TokenId> joined;
    int parts = 0;
    for (std::string_view rest = text; !rest.empty(); ++parts) {
      const size_t cut = tokenizer.last_cut(rest);
      const std::vector<TokenId> ids = tokenizer.encode(rest.substr(cut), false);
      joined.insert(joined.begin(), ids.begin(), ids.end());
      rest = rest.substr(0, cut);
    }
    EXPECT_GT(parts, 100);
    EXPECT_EQ(joined, tokenizer.encode(text, false)) << kind.pre_tokenizer;
  }
}

TEST(Tokenizer, HasNoCutsWhereAStepMayReachOverOne) {
  std::vector<SmallTokenizer> kinds(4, byte_level_tokenizer());
  kinds[0].added = R"({"id": 300, "content": "a b"})";
  kinds[1].added = R"({"id": 300, "content": "<a", "rstrip": true, "special": true})";
  kinds[2].normalizer = R"({"type": "Strip"})";
  kinds[3].pre_tokenizer = R"({"type": "ByteLevel", "use_regex": false})";
  kinds.push_back(split_by("a b"));
  kinds.push_back(sentence_piece_tokenizer());
  EXPECT_EQ(byte_level_tokenizer().load().last_cut("<a b"), 2);
  for (const SmallTokenizer& kind : kinds) EXPECT_EQ(kind.load().last_cut("<a b"), 0) << kind.json();
}

TEST(Tokenizer, ThreadsShareOne) {
  const Tokenizer tokenizer = byte_level_tokenizer().load();
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int i = 0; i < 200; ++i) {
        const std::string text = fmt::format("ab abc {}", i);
        EXPECT_EQ(tokenizer.decode(tokenizer.encode(text, false), false), text);
      }
    });
  }
}

TEST(Tokenizer, AnyTextSurvivesTheRoundTrip) {
  const auto fragments = rc::gen::container<TokenNames>(rc::gen::element<std::string>(
      "a", "b", "c", " ", "  ", "\n", "'s", "7", "é", "e\u0301", "世", "🦙", "\u3000", std::string(1, '\0')));
  for (const Tokenizer& tokenizer : {byte_level_tokenizer().load(), sentence_piece_tokenizer().load()}) {
    EXPECT_TRUE(rc::check([&] {
      const std::string text = fmt::to_string(fmt::join(*fragments, ""));
      const Encoding encoding = tokenizer.encode_with_offsets(text, {});
      RC_ASSERT(encoding.ids == tokenizer.encode(text, false));
      RC_ASSERT(tokenizer.decode(encoding.ids, false) == text);
      size_t covered = 0;
      for (const auto [begin, end] : encoding.offsets) RC_ASSERT(std::exchange(covered, end) == begin);
      RC_ASSERT(covered == text.size());
    }));
  }
}

TEST(Tokenizer, BytesThatAreNotUtf8KeepTheirTokens) {
  SmallTokenizer small = byte_level_tokenizer();
  small.normalizer = R"({"type": "NFC"})";
  const Tokenizer tokenizer = small.load();
  const std::string text = "ab\xFF\x80 \xED\xA0\x80 ab\xF0\x9F";
  std::string bytes;
  for (const TokenId id : tokenizer.encode(text, false)) bytes += tokenizer.token_bytes(id);
  EXPECT_EQ(bytes, text);
  EXPECT_EQ(tokenizer.decode(tokenizer.encode(text, false), false), "ab�� ��� ab�");
  EXPECT_EQ(tokens_of(sentence_piece_tokenizer().load(), "a\xFF b"), "▁a|<0xFF>|▁|b");
}

TEST(StreamDecoder, HoldsBackPartsOfACharacter) {
  const Tokenizer tokenizer = byte_level_tokenizer().load();
  const std::vector<TokenId> ids = tokenizer.encode("🦙", false);
  StreamDecoder whole(tokenizer, false);
  TokenNames pieces;
  for (const TokenId id : ids) pieces.push_back(whole.push(id));
  EXPECT_EQ(pieces, (TokenNames{"", "", "", "🦙"}));
  EXPECT_EQ(whole.finish(), "");

  StreamDecoder cut(tokenizer, false);
  EXPECT_EQ(cut.push(ids[0]), "");
  EXPECT_EQ(cut.push(ids[1]), "");
  EXPECT_EQ(cut.finish(), "�");
  EXPECT_EQ(tokenizer.decode(std::span(ids).first(2), false), "�");
}

TEST(StreamDecoder, KeepsTheSpaceAfterAPrompt) {
  const Tokenizer tokenizer = sentence_piece_tokenizer().load();
  const TokenId word = tokenizer.encode("ab", false).at(0);
  EXPECT_EQ(StreamDecoder(tokenizer, true).push(word), "ab");
  EXPECT_EQ(StreamDecoder(tokenizer, true, tokenizer.encode("", true)).push(word), "ab");
  EXPECT_EQ(StreamDecoder(tokenizer, true, tokenizer.encode("a", true)).push(word), " ab");
}

}  // namespace
}  // namespace shoal::test
