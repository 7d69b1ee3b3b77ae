#include "shoal/text/bpe/classes.h"

#include <fmt/core.h>

#include <algorithm>

namespace shoal::bpe {
namespace {

constexpr std::string_view kGpt2Steps = R"({{
  "pre_tokenizer": {{"type": "ByteLevel", "add_prefix_space": {}}},
  "decoder": {{"type": "ByteLevel"}}}})";

constexpr std::string_view kQwen2Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}|)"
    R"( ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+)";

constexpr std::string_view kQwen2Steps = R"({{
  "normalizer": {{"type": "NFC"}},
  "pre_tokenizer": {{"type": "Sequence", "pretokenizers": [
    {{"type": "Split", "pattern": {{"Regex": "{}"}}}},
    {{"type": "ByteLevel", "add_prefix_space": {}, "use_regex": false}}]}},
  "decoder": {{"type": "ByteLevel"}}}})";

constexpr std::string_view kLlamaSteps = R"({{
  "pre_tokenizer": {{"type": "Metaspace", "replacement": "▁", "prepend_scheme": "{}", "split": false}},
  "model": {{"byte_fallback": true}},
  "decoder": {{"type": "Sequence", "decoders": [
    {{"type": "Replace", "pattern": {{"String": "▁"}}, "content": " "}},
    {{"type": "ByteFallback"}},
    {{"type": "Fuse"}},
    {{"type": "Strip", "content": " ", "start": {}}}]}}}})";

bool has_byte_level_step(const Setting& tokenizer_json) {
  return std::ranges::any_of(tokenizer_json["pre_tokenizer"].steps("pretokenizers"),
                             [](const Setting& step) { return step["type"].text() == "ByteLevel"; });
}

TokenizerClass class_for_vocab_files(const Setting& named, std::string_view model_type) {
  if (!named.is_null()) named.reject("'" + named.text() + "' is not supported without a tokenizer.json");
  return model_type.starts_with("qwen") ? TokenizerClass::qwen2 : TokenizerClass::gpt2;
}

}  // namespace

TokenizerClass choose_class(const Setting& config, const Setting& tokenizer_json,
                            std::string_view model_type) {
  const Setting named = config["tokenizer_class"];
  const auto is = [name = named.text_or("")](const std::string& kind) {
    return name == kind || name == kind + "Fast";
  };
  if (is("GPT2Tokenizer")) return TokenizerClass::gpt2;
  if (is("Qwen2Tokenizer")) return TokenizerClass::qwen2;
  if (tokenizer_json.is_null()) return class_for_vocab_files(named, model_type);
  // Many families name this class, and transformers trusts the tokenizer.json of Mistral, Mixtral and Phi-3.
  const bool trusted =
      model_type.empty() || model_type == "mistral" || model_type == "mixtral" || model_type == "phi3";
  if (is("LlamaTokenizer") && !trusted && !has_byte_level_step(tokenizer_json)) return TokenizerClass::llama;
  return TokenizerClass::generic;
}

Setting class_steps(TokenizerClass kind, const Setting& config, const Setting& tokenizer_json) {
  if (kind == TokenizerClass::generic) return tokenizer_json;
  const bool prefix_space = config["add_prefix_space"].flag_or(kind == TokenizerClass::llama);
  std::string steps;
  if (kind == TokenizerClass::gpt2) {
    steps = fmt::format(kGpt2Steps, prefix_space);
  } else if (kind == TokenizerClass::qwen2) {
    steps = fmt::format(kQwen2Steps, kQwen2Words, prefix_space);
  } else {
    const char* scheme = config["legacy"].flag_or(false) ? "always" : "first";
    steps = fmt::format(kLlamaSteps, prefix_space ? scheme : "never", prefix_space ? 1 : 0);
  }
  return Setting::parse(steps, "tokenizer_class");
}

std::map<std::string, std::string> default_named_tokens(TokenizerClass kind) {
  const std::string end = "<|endoftext|>";
  if (kind == TokenizerClass::gpt2) return {{"bos_token", end}, {"eos_token", end}, {"unk_token", end}};
  if (kind == TokenizerClass::qwen2) return {{"pad_token", end}, {"eos_token", end}, {"unk_token", end}};
  if (kind == TokenizerClass::llama)
    return {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}};
  return {};
}

}  // namespace shoal::bpe
