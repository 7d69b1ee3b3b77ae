#include <gtest/gtest.h>

#include "shoal/text/tokenizer.h"
#include "support/errors.h"
#include "support/files.h"
#include "text/small_tokenizers.h"

namespace shoal::test {
namespace {

class TokenizerFiles : public ::testing::Test {
 protected:
  Tokenizer load() const { return Tokenizer::load(folder_.path()); }
  void write(std::string_view name, std::string_view content) const { folder_.write(name, content); }

  void write_vocab_and_merges() const {
    SmallTokenizer small = byte_level_tokenizer();
    small.add_merge("1", "2");
    write("vocab.json", small.vocab_json());
    write("merges.txt", "#version: 0.2\r\na b\r\n1 2");
  }

  // Loads the byte-level tokenizer with one part replaced.
  static Tokenizer load_with(std::string SmallTokenizer::* part, const std::string& json) {
    SmallTokenizer small = byte_level_tokenizer();
    small.*part = json;
    return small.load();
  }

 private:
  TempDir folder_;
};

TEST_F(TokenizerFiles, MergesAreStringsOrPairs) {
  SmallTokenizer small = byte_level_tokenizer();
  const std::vector<TokenId> ids = small.load().encode("abc ab aaaa", false);
  small.merges = {R"("b c")", R"("a b")", R"("a a")", R"("aa aa")", R"("Ġ ab")"};
  EXPECT_EQ(small.load().encode("abc ab aaaa", false), ids);
}

TEST_F(TokenizerFiles, TheClassChoosesTheWordsOfVocabAndMerges) {
  write_vocab_and_merges();
  EXPECT_EQ(load().encode("ab12", true).size(), 2);
  EXPECT_EQ(load().bos_id(), 262);
  write("tokenizer_config.json",
        R"({"tokenizer_class": "Qwen2Tokenizer", "add_eos_token": true, "unk_token": null,
      "eos_token": "<end>", "added_tokens_decoder": {"262": {"content": "<end>", "special": true}}})");
  const Tokenizer qwen = load();
  EXPECT_EQ(qwen.encode("ab12", true), (std::vector<TokenId>{257, '1', '2', 262}));
  using Named = std::map<std::string, std::string>;
  EXPECT_EQ(qwen.named_tokens(), (Named{{"eos_token", "<end>"}, {"pad_token", "<|endoftext|>"}}));
  EXPECT_EQ(qwen.saved_files().size(), 3);
  write("tokenizer_config.json", R"({"tokenizer_class": "CLIPTokenizer"})");
  EXPECT_INPUT_ERROR(load(), "'CLIPTokenizer' is not supported");
}

TEST_F(TokenizerFiles, NamedTokensAreStringsOrObjects) {
  write("tokenizer.json", sentence_piece_tokenizer().json());
  write("tokenizer_config.json",
        R"({"bos_token": {"__type": "AddedToken", "content": "<s>"}, "eos_token": "a",
      "add_bos_token": false, "model_max_length": 1000000000000000019884624838656})");
  write("special_tokens_map.json", R"({"eos_token": "</s>", "pad_token": {"content": "<pad>"}})");
  const Tokenizer tokenizer = load();
  EXPECT_EQ(tokenizer.bos_id(), 1);
  EXPECT_EQ(tokenizer.eos_id(), 2);
  EXPECT_EQ(tokenizer.encode("<pad>", true), (std::vector<TokenId>{1, tokenizer.size() - 1}));
}

TEST_F(TokenizerFiles, Gpt2NamesNoTokenButHasAnEnd) {
  const Tokenizer tokenizer = load_with(&SmallTokenizer::added, R"({"id": 261, "content": "<|endoftext|>"})");
  EXPECT_EQ(tokenizer.eos_id(), 261);
  EXPECT_TRUE(tokenizer.is_special(261));
  EXPECT_EQ(byte_level_tokenizer().load().eos_id(), std::nullopt);
}

TEST_F(TokenizerFiles, TheLlamaClassReplacesTheStepsOfALlamaModel) {
  write("tokenizer.json", sentence_piece_tokenizer().json());
  write("tokenizer_config.json", R"({"tokenizer_class": "LlamaTokenizerFast"})");
  write("config.json", R"({"model_type": "mistral"})");
  EXPECT_EQ(load().encode("</s>b", false), (std::vector<TokenId>{2, 3, 5}));
  write("config.json", R"({"model_type": "llama"})");
  EXPECT_EQ(load().encode("</s>b", false), (std::vector<TokenId>{2, 5}));
}

TEST_F(TokenizerFiles, DamageIsNamed) {
  EXPECT_INPUT_ERROR(load(), "has no tokenizer");
  write("tokenizer.model", "");
  EXPECT_INPUT_ERROR(load(), "tokenizer.model is not supported");
  write_vocab_and_merges();
  write("merges.txt", "a b\nx y\n");
  EXPECT_INPUT_ERROR(load(), "merges.txt: line 2 joins 'x' and 'y'");
  write("merges.txt", "a\n");
  EXPECT_INPUT_ERROR(load(), "merges.txt: line 1 must be two tokens");
  write("vocab.json", R"({"a": 0, "b": 0})");
  EXPECT_INPUT_ERROR(load(), "'b' or its id 0 occurs twice");
  write("vocab.json", R"({"a": 4000000000})");
  EXPECT_INPUT_ERROR(load(), "the id of 'a'");
  write("tokenizer.json", byte_level_tokenizer().json().substr(0, 500));
  EXPECT_INPUT_ERROR(load(), "tokenizer.json");
  write("tokenizer.json", "{}");
  EXPECT_INPUT_ERROR(load(), "model must be an object");
  write("tokenizer.json", byte_level_tokenizer().json());
  write("tokenizer_config.json", R"({"added_tokens_decoder": {"x": {"content": "y"}}})");
  EXPECT_INPUT_ERROR(load(), "tokenizer_config.json: added_tokens_decoder.x must have a token id");
  EXPECT_INPUT_ERROR(load_with(&SmallTokenizer::added, R"({"id": -1, "content": "x"})"),
                     "added_tokens[0].id must be");
  EXPECT_INPUT_ERROR(load_with(&SmallTokenizer::normalizer, R"({"type": "Prepend"})"),
                     "normalizer.prepend is missing");
  EXPECT_INPUT_ERROR(
      load_with(&SmallTokenizer::pre_tokenizer, R"({"type": "Split", "pattern": {"Regex": "("}})"),
      "pre_tokenizer.pattern cannot be compiled");
}

TEST_F(TokenizerFiles, WhatIsNotSupportedIsRefusedByName) {
  EXPECT_INPUT_ERROR(load_with(&SmallTokenizer::model, R"("type": "Unigram")"),
                     R"(model.type "Unigram" is not supported)");
  EXPECT_INPUT_ERROR(load_with(&SmallTokenizer::model, R"("dropout": 0.1)"), "model.dropout");
  EXPECT_INPUT_ERROR(load_with(&SmallTokenizer::model, R"("end_of_word_suffix": "</w>")"),
                     "end_of_word_suffix");
  EXPECT_INPUT_ERROR(load_with(&SmallTokenizer::normalizer, R"({"type": "Precompiled"})"), "Precompiled");
  EXPECT_INPUT_ERROR(load_with(&SmallTokenizer::pre_tokenizer, R"({"type": "Whitespace"})"), "Whitespace");
  EXPECT_INPUT_ERROR(load_with(&SmallTokenizer::post_processor, R"({"type": "BertProcessing"})"),
                     "BertProcessing");
  EXPECT_INPUT_ERROR(load_with(&SmallTokenizer::decoder, R"({"type": "WordPiece"})"), "WordPiece");
  EXPECT_INPUT_ERROR(
      load_with(&SmallTokenizer::pre_tokenizer, R"({"type": "Split", "pattern": {"Regex": "[a[b]]"}})"),
      "character classes");
}

TEST_F(TokenizerFiles, AnExponentialExpressionIsStopped) {
  const Tokenizer tokenizer =
      load_with(&SmallTokenizer::pre_tokenizer, R"({"type": "Split", "pattern": {"Regex": "(a|aa)+$"}})");
  EXPECT_INPUT_ERROR(tokenizer.encode(std::string(60, 'a') + "b", false), "failed on this text");
}

}  // namespace
}  // namespace shoal::test
