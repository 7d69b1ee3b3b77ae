#include "shoal/text/bpe/classes.h"

#include <fmt/format.h>

#include <algorithm>

namespace shoal::bpe {
namespace {

constexpr std::string_view kGpt2Steps = R"({{
  "pre_tokenizer": {{"type": "ByteLevel", "add_prefix_space": {}, "trim_offsets": true}},
  "decoder": {{"type": "ByteLevel", "add_prefix_space": true, "trim_offsets": true}}}})";

constexpr std::string_view kQwen2Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}|)"
    R"( ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+)";

// Marks count as letters.
constexpr std::string_view kQwen35Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?[\\p{L}\\p{M}]+|\\p{N}|)"
    R"( ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+)";

constexpr std::string_view kQwen2Steps = R"({{
  "normalizer": {{"type": "NFC"}},
  "pre_tokenizer": {{"type": "Sequence", "pretokenizers": [
    {{"type": "Split", "pattern": {{"Regex": "{}"}}, "behavior": "Isolated", "invert": false}},
    {{"type": "ByteLevel", "add_prefix_space": {}, "trim_offsets": true, "use_regex": false}}]}},
  "decoder": {{"type": "ByteLevel", "add_prefix_space": true, "trim_offsets": true}}}})";

constexpr std::string_view kLlamaSteps = R"({{
  "pre_tokenizer": {{"type": "Metaspace", "replacement": "▁", "prepend_scheme": "{}", "split": false}},
  "model": {{"byte_fallback": true}},
  "decoder": {{"type": "Sequence", "decoders": [
    {{"type": "Replace", "pattern": {{"String": "▁"}}, "content": " "}},
    {{"type": "ByteFallback"}},
    {{"type": "Fuse"}},
    {{"type": "Strip", "content": " ", "start": {}, "stop": 0}}]}}}})";

// transformers also splits at spaces, of which the normaliser leaves none.
constexpr std::string_view kGemmaSteps = R"({
  "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
  "pre_tokenizer": null,
  "model": {"byte_fallback": true},
  "decoder": {"type": "Sequence", "decoders": [
    {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"}]}})";

bool has_byte_level_step(const Setting& tokenizer_json) {
  return std::ranges::any_of(tokenizer_json["pre_tokenizer"].steps("pretokenizers"),
                             [](const Setting& step) { return step["type"].text() == "ByteLevel"; });
}

TokenizerClass class_for_vocab_files(const Setting& named, std::string_view model_type) {
  if (!named.is_null()) named.reject("'" + named.text() + "' is not supported without a tokenizer.json");
  return model_type.starts_with("qwen") ? TokenizerClass::qwen2 : TokenizerClass::gpt2;
}

}  // namespace

bool ignores_tokenizer_class(std::string_view model_type) {
  return model_type == "mistral" || model_type == "mixtral" || model_type == "phi3" ||
         model_type == "mistral3" || model_type == "ministral3" || model_type == "olmo3" ||
         model_type.starts_with("glm4_moe") || model_type.starts_with("granite");
}

TokenizerClass imposed_class(std::string_view model_type) {
  if (model_type == "qwen3_5" || model_type.starts_with("qwen3_5_moe")) return TokenizerClass::qwen3_5;
  return model_type == "qwen2" ? TokenizerClass::qwen2 : TokenizerClass::generic;
}

TokenizerClass choose_class(const Setting& config, const Setting& tokenizer_json,
                            std::string_view model_type) {
  const Setting named = config["tokenizer_class"];
  const auto is = [name = named.text_or("")](const std::string& kind) {
    return name == kind || name == kind + "Fast";
  };
  if (ignores_tokenizer_class(model_type) && !tokenizer_json.is_null()) return TokenizerClass::generic;
  if (imposed_class(model_type) == TokenizerClass::qwen3_5) return TokenizerClass::qwen3_5;
  if (is("GPT2Tokenizer")) return TokenizerClass::gpt2;
  if (is("Qwen3_5Tokenizer")) return TokenizerClass::qwen3_5;
  if (is("Qwen2Tokenizer")) return TokenizerClass::qwen2;
  if (tokenizer_json.is_null()) return class_for_vocab_files(named, model_type);
  if (is("GemmaTokenizer")) return TokenizerClass::gemma;
  // Many families name this class, so without a model it says nothing.
  if (is("LlamaTokenizer") && !model_type.empty() && !has_byte_level_step(tokenizer_json))
    return TokenizerClass::llama;
  return TokenizerClass::generic;
}

Setting class_steps(TokenizerClass kind, const Setting& config, const Setting& tokenizer_json) {
  if (kind == TokenizerClass::generic) return tokenizer_json;
  return Setting::parse(class_steps_json(kind, config), "tokenizer_class");
}

std::string class_steps_json(TokenizerClass kind, const Setting& config) {
  if (kind == TokenizerClass::gemma) return std::string(kGemmaSteps);
  const bool prefix_space = config["add_prefix_space"].flag_or(kind == TokenizerClass::llama);
  if (kind == TokenizerClass::gpt2) return fmt::format(kGpt2Steps, prefix_space);
  if (kind == TokenizerClass::qwen3_5) return fmt::format(kQwen2Steps, kQwen35Words, prefix_space);
  if (kind == TokenizerClass::qwen2) return fmt::format(kQwen2Steps, kQwen2Words, prefix_space);
  const char* scheme = config["legacy"].flag_or(false) ? "always" : "first";
  return fmt::format(kLlamaSteps, prefix_space ? scheme : "never", prefix_space ? 1 : 0);
}

bool cuts_as(TokenizerClass qwen, const Setting& steps) {
  const std::vector<Setting> cuts = steps["pre_tokenizer"].steps("pretokenizers");
  const std::string words =
      Setting::parse(fmt::format("\"{}\"", qwen == TokenizerClass::qwen2 ? kQwen2Words : kQwen35Words),
                     "tokenizer_class")
          .text();
  return cuts.size() == 2 && cuts[0]["pattern"]["Regex"].text_or("") == words &&
         cuts[1]["type"].text() == "ByteLevel" && !steps["model"]["ignore_merges"].flag_or(false);
}

std::string_view class_name(TokenizerClass kind) {
  if (kind == TokenizerClass::gpt2) return "GPT2Tokenizer";
  if (kind == TokenizerClass::qwen2) return "Qwen2Tokenizer";
  if (kind == TokenizerClass::qwen3_5) return "Qwen3_5Tokenizer";
  if (kind == TokenizerClass::gemma) return "GemmaTokenizer";
  return kind == TokenizerClass::llama ? "LlamaTokenizer" : "PreTrainedTokenizerFast";
}

std::map<std::string, std::string> default_named_tokens(TokenizerClass kind) {
  const std::string end = "<|endoftext|>";
  if (kind == TokenizerClass::gemma)
    return {{"bos_token", "<bos>"},
            {"eos_token", "<eos>"},
            {"unk_token", "<unk>"},
            {"pad_token", "<pad>"},
            {"mask_token", "<mask>"}};
  if (kind == TokenizerClass::gpt2) return {{"bos_token", end}, {"eos_token", end}, {"unk_token", end}};
  if (kind == TokenizerClass::qwen2 || kind == TokenizerClass::qwen3_5)
    return {{"pad_token", end}, {"eos_token", end}, {"unk_token", end}};
  if (kind == TokenizerClass::llama)
    return {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}};
  return {};
}

}  // namespace shoal::bpe
