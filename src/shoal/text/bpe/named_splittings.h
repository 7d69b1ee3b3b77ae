// The ways of cutting text before byte-level merges that a GGUF file can name.
#pragma once

#include <array>
#include <string_view>

namespace shoal::bpe {

struct NamedSplitting {
  std::string_view names;        // with spaces between; the first is the one that is written
  bool ignores_merges;           // a word that is a token stays whole
  std::string_view expressions;  // applied in turn; kThen is between them
  bool adds_bos = false;         // in a file that does not say
};

// Stands for the expression that a ByteLevel step has built in.
constexpr std::string_view kByteLevelWords = "ByteLevel";
constexpr std::string_view kThen = " then ";

constexpr std::string_view kLlama3Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|)"
    R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr std::string_view kGpt4oWords =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
    R"(\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// A name means its first row. Later ones are for tokenizers that llama.cpp's converter gives that name too.
constexpr auto kNamedSplittings = std::to_array<NamedSplitting>({
    {"gpt-2 phi-2 olmo mellum granite-docling", false, kByteLevelWords},
    {"smollm starcoder refact", false, R"(\p{N} then ByteLevel)"},
    {"llama-bpe llama3 llama-v3 falcon3 lfm2", true, kLlama3Words, true},
    {"smaug-bpe dbrx chatglm-bpe", false, kLlama3Words},
    {"glm4 glm5", true, kLlama3Words},
    {"qwen2 deepseek-r1-qwen", false,
     R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}|)"
     R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)"},
    {"qwen35", false,
     R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}|)"
     R"( ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)"},
    {"tekken pixtral", true,
     R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|)"
     R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}|)"
     R"( ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
     true},
    {"gpt-4o llama4", false, kGpt4oWords},
    {"gpt-4o", true, kGpt4oWords},
    {"deepseek-coder", false,
     "[\r\n] then \\s?\\p{L}+ then \\s?\\p{P}+ then [\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+ then \\p{N}"},
    {"deepseek-v3", false,
     "\\p{N}{1,3} then [\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+ then "
     "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+|"
     " ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+"},
    {"default", false,
     R"([\p{P}\$\+<=>\^~\|]+ then 's|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S))"
     R"( then \p{N}+ then [0-9][0-9][0-9])"},
});

}  // namespace shoal::bpe
