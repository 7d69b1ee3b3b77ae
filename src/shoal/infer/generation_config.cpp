#include "shoal/infer/generation_config.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/base/json_fields.h"
#include "shoal/base/wording.h"
#include "shoal/text/generation_keys.h"

namespace shoal {
namespace {

struct LackedFeature {
  const char* key;
  double off = 0;  // the number that asks for nothing, as null and false do
  bool only_in_sampling = false;
};

// The keys of transformers' GenerationConfig that change an answer and are not read below. The others are
// about caches, compiling, speculation, what is returned, or beams where there are none.
constexpr auto kLackedFeatures = std::to_array<LackedFeature>({
    {"num_beams", 1},
    {"num_return_sequences", 1},
    {"constraints"},
    {"force_words_ids"},
    {"dola_layers"},
    {"guidance_scale", 1},
    {"encoder_repetition_penalty", 1},
    {"encoder_no_repeat_ngram_size"},
    {"exponential_decay_length_penalty"},
    {"token_healing"},
    {"watermarking_config"},
    {"max_time"},
    {"typical_p", 1, true},
    {"top_h", 0, true},
    {"epsilon_cutoff", 0, true},
    {"eta_cutoff", 0, true},
});

[[noreturn]] void refuse_feature(const JsonFields& fields, const std::string& key, std::string_view reason) {
  fields.refuse(key, fmt::format("{}. To generate without it, add --generation-config '{{\"{}\": null}}'",
                                 reason, key));
}

std::vector<std::string> lacked_features_in(const Json& json, const JsonFields& fields) {
  std::vector<std::string> keys;
  const bool samples = fields.flag("do_sample", false);
  for (const auto& [key, off, only_in_sampling] : kLackedFeatures) {
    const bool is_asked = fields.has(key) && (json[key].is_number() ? json[key] != off : fields.is_set(key));
    if (is_asked && (samples || !only_in_sampling)) keys.emplace_back(key);
  }
  // Contrastive search.
  if (fields.number("penalty_alpha", 0) > 0 && !samples && fields.integer("top_k", 50) > 1)
    keys.emplace_back("penalty_alpha");
  return keys;
}

// `list` is the value of `key`, or a part of it.
TokenRules::Tokens rule_tokens(const Json& list, const JsonFields& fields, const std::string& key) {
  TokenRules::Tokens tokens;
  for (const Json& id : list) {  // a number is its own only item
    if (list.is_object() || !id.is_number_unsigned() || id.get<uint64_t>() > INT32_MAX)
      refuse_feature(fields, key, "it must hold token ids");
    tokens.push_back(id.get<int32_t>());
  }
  return tokens;
}

TokenRules read_token_rules(const Json& json, const JsonFields& fields) {
  const auto value_of = [&](const std::string& key) { return fields.has(key) ? json[key] : Json::array(); };
  const auto tokens_of = [&](const std::string& key) { return rule_tokens(value_of(key), fields, key); };
  TokenRules rules{.suppressed = tokens_of("suppress_tokens"),
                   .suppressed_at_begin = tokens_of("begin_suppress_tokens"),
                   .no_repeat_ngram_size = fields.integer("no_repeat_ngram_size", 0),
                   .min_new_tokens = fields.integer("min_new_tokens", 0),
                   .min_length = fields.has("min_new_tokens") ? 0 : fields.integer("min_length", 0),
                   .forced_bos = tokens_of("forced_bos_token_id"),
                   .forced_eos = tokens_of("forced_eos_token_id"),
                   .stop_strings = fields.texts("stop_strings")};
  std::erase(rules.stop_strings, "");
  for (const Json& word : value_of("bad_words_ids")) {
    if (!word.empty()) rules.bad_words.push_back(rule_tokens(word, fields, "bad_words_ids"));
  }
  for (const Json& entry : value_of("sequence_bias")) {
    if (!entry.is_array() || entry.size() != 2 || entry[0].empty() || !entry[1].is_number())
      refuse_feature(fields, "sequence_bias", "it must be a list of [[token ids], bias]");
    const TokenRules::Tokens sequence = rule_tokens(entry[0], fields, "sequence_bias");
    std::erase_if(rules.sequence_bias, [&](const auto& earlier) { return earlier.first == sequence; });
    rules.sequence_bias.emplace_back(sequence, std::clamp(entry[1].get<double>(), -1e30, 1e30));
  }
  // transformers adds the bias before the penalty, and op::Sample after it.
  if (!rules.sequence_bias.empty() && fields.number("repetition_penalty", 1) != 1)
    refuse_feature(fields, "sequence_bias", "shoal does not support that beside a repetition_penalty");
  return rules;
}

GenerationDefaults read_sampling_keys(const JsonFields& fields) {
  Sampling sampling{.repetition_penalty = static_cast<float>(fields.positive("repetition_penalty", 1))};
  if (fields.flag("do_sample", false)) {
    sampling.temperature = static_cast<float>(fields.number("temperature", 1));
    sampling.top_k = fields.integer("top_k", 50);
    sampling.top_p = static_cast<float>(fields.number("top_p", 1));
    sampling.min_p = static_cast<float>(fields.number("min_p", 0));
  }
  return {sampling, fields.size("max_new_tokens", GenerationDefaults{}.max_tokens)};
}

}  // namespace

GenerationDefaults read_generation_defaults(const TextFolders& folders) {
  const auto [json, place] = read_generation_keys(folders);
  return read_sampling_keys(JsonFields(json, place));
}

std::vector<std::string> keys_beyond_defaults(const TextFolders& folders) {
  const auto [json, place] = read_generation_keys(folders);
  const JsonFields fields(json, place);
  std::vector<std::string> keys = lacked_features_in(json, fields);
  for (const char* key : {"suppress_tokens", "begin_suppress_tokens", "bad_words_ids", "no_repeat_ngram_size",
                          "min_new_tokens", "min_length", "sequence_bias", "stop_strings"}) {
    if (fields.is_set(key)) keys.emplace_back(key);
  }
  for (const char* key : {"forced_bos_token_id", "forced_eos_token_id"}) {  // 0 is an id
    if (fields.has(key)) keys.emplace_back(key);
  }
  return keys;
}

GenerationDefaults read_generation_config(const TextFolders& folders, std::string_view changes) {
  const Json changed = changes.empty() ? Json::object() : parse_json(changes, "--generation-config");
  auto [json, place] = read_generation_keys(folders);
  json.update(changed);
  std::vector<std::string> read;
  const JsonFields fields(json, place + (changed.empty() ? "" : " with --generation-config"), &read);
  if (const std::vector<std::string> lacked = lacked_features_in(json, fields); !lacked.empty())
    refuse_feature(fields, lacked.front(), "shoal does not support that");
  GenerationDefaults defaults = read_sampling_keys(fields);
  if (fields.has("max_length") && !fields.has("max_new_tokens"))
    defaults.max_tokens = defaults.sampling.max_length = fields.size("max_length", {}, INT32_MAX);
  if (TokenRules rules = read_token_rules(json, fields); rules != TokenRules())
    defaults.sampling.rules = std::make_shared<const TokenRules>(std::move(rules));
  for (const auto& [key, value] : changed.items()) {
    if (std::ranges::count(read, key) > 0) continue;
    const bool is_filter = key == "temperature" || key == "top_k" || key == "top_p" || key == "min_p";
    fail_input("--generation-config: '{}' has no effect{}", key,
               is_filter ? " without \"do_sample\": true" : did_you_mean(key, read));
  }
  return defaults;
}

}  // namespace shoal
