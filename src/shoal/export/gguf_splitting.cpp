#include "shoal/export/gguf_splitting.h"

#include <algorithm>
#include <array>

#include "shoal/base/error.h"
#include "shoal/export/gguf_settings.h"
#include "shoal/text/bpe/pre_tokenizer.h"
#include "shoal/text/bpe/vocabulary.h"

namespace shoal {
namespace {

struct KnownSplitting {
  std::string_view name;
  bool ignores_merges;           // a word that is a token stays whole
  std::string_view expressions;  // applied in turn; kThen is between them
};

// Stands for the expression that a ByteLevel step has built in.
constexpr std::string_view kByteLevelWords = "ByteLevel";
constexpr std::string_view kThen = " then ";

constexpr std::string_view kLlama3Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|)"
    R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr auto kKnownSplittings = std::to_array<KnownSplitting>({
    {"gpt-2", false, kByteLevelWords},
    {"smollm", false, R"(\p{N} then ByteLevel)"},
    {"llama-bpe", true, kLlama3Words},
    {"smaug-bpe", false, kLlama3Words},
    {"qwen2", false,
     R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}|)"
     R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)"},
    {"tekken", true,
     R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|)"
     R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}|)"
     R"( ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)"},
    {"deepseek-coder", false,
     "[\r\n] then \\s?\\p{L}+ then \\s?\\p{P}+ then [\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+ then \\p{N}"},
});

// The expression that a step cuts at, or "" if it does not cut.
std::string expression_of(const ExportedModel& model, const bpe::Setting& step) {
  const std::string& type = step["type"].text();
  if (type == "ByteLevel") {
    if (step["add_prefix_space"].flag_or(true))
      refuse_for_gguf(model, "add_prefix_space in a byte-level tokenizer");
    return std::string(step["use_regex"].flag_or(true) ? kByteLevelWords : "");
  }
  if (type == "Digits") return step["individual_digits"].flag_or(false) ? R"(\p{N})" : R"(\p{N}+)";
  const bool isolates = step["behavior"].text_or("Isolated") == "Isolated";
  if (type != "Split" || !isolates || !step["pattern"].has("Regex"))
    refuse_for_gguf(model, fmt::format("that {} step in its pre_tokenizer", type));
  return step["pattern"]["Regex"].text();
}

GgufSplitting byte_level_splitting(const ExportedModel& model, const bpe::Setting& steps) {
  for (const bpe::Setting& step : steps["normalizer"].steps("normalizers")) {
    // llama.cpp leaves NFC out for every Qwen model: nearly all text is in that form already.
    if (step["type"].text() != "NFC") refuse_for_gguf(model, "the normalizer " + step["type"].text());
  }
  std::string expressions;
  for (const bpe::Setting& step : steps["pre_tokenizer"].steps("pretokenizers")) {
    const std::string expression = expression_of(model, step);
    if (!expressions.empty() && !expression.empty()) expressions += kThen;
    expressions += expression;
  }
  const bool ignores_merges = steps["model"]["ignore_merges"].flag_or(false);
  for (const KnownSplitting& known : kKnownSplittings) {
    if (known.expressions == expressions && known.ignores_merges == ignores_merges) return {true, known.name};
  }
  refuse_for_gguf(model, fmt::format("a pre_tokenizer that cuts at '{}' with ignore_merges {}", expressions,
                                     ignores_merges));
}

GgufSplitting sentencepiece_splitting(const ExportedModel& model, const bpe::Setting& steps,
                                      Reporter& reporter) {
  GgufSplitting splitting;
  bool marks_spaces = false;
  for (const bpe::Setting& step : steps["normalizer"].steps("normalizers")) {
    const std::string& type = step["type"].text();
    if (type == "Prepend" && step["prepend"].text() == bpe::kSpaceMark) {
      splitting.adds_space = true;
    } else if (type == "Replace" && step["pattern"]["String"].text_or("") == " " &&
               step["content"].text() == bpe::kSpaceMark) {
      marks_spaces = true;
    } else {
      refuse_for_gguf(model, "the normalizer " + type);
    }
  }
  for (const bpe::Setting& step : steps["pre_tokenizer"].steps("pretokenizers")) {
    const std::string& type = step["type"].text();
    if (type != "Metaspace" || step["replacement"].text() != bpe::kSpaceMark)
      refuse_for_gguf(model, fmt::format("that {} step in its pre_tokenizer", type));
    marks_spaces = true;
    if (bpe::Metaspace(step).prepend == bpe::Metaspace::Prepend::never) continue;
    splitting.adds_space = true;
    reporter.warn(
        "llama.cpp puts a space before a text and after every special token; this tokenizer's Metaspace "
        "does not always, so some prompts will get a space more");
  }
  if (!marks_spaces || !steps["model"]["byte_fallback"].flag_or(false))
    refuse_for_gguf(model, "a tokenizer that is neither byte-level nor SentencePiece's with byte_fallback");
  return splitting;
}

}  // namespace

GgufSplitting gguf_splitting(const ExportedModel& model, const bpe::Setting& steps, Reporter& reporter) {
  const std::vector<bpe::Setting> cuts = steps["pre_tokenizer"].steps("pretokenizers");
  const bool is_byte_level = !cuts.empty() && cuts.back()["type"].text() == "ByteLevel";
  return is_byte_level ? byte_level_splitting(model, steps) : sentencepiece_splitting(model, steps, reporter);
}

}  // namespace shoal
