#include "shoal/text/generation_keys.h"

#include <array>

namespace shoal {
namespace {

// The keys that choose tokens, from when transformers kept them in config.json.
constexpr auto kOlderGenerationKeys = std::to_array<const char*>({"bos_token_id",
                                                                  "pad_token_id",
                                                                  "eos_token_id",
                                                                  "do_sample",
                                                                  "temperature",
                                                                  "top_k",
                                                                  "top_p",
                                                                  "typical_p",
                                                                  "repetition_penalty",
                                                                  "max_length",
                                                                  "max_new_tokens",
                                                                  "min_length",
                                                                  "num_beams",
                                                                  "num_beam_groups",
                                                                  "diversity_penalty",
                                                                  "length_penalty",
                                                                  "early_stopping",
                                                                  "num_return_sequences",
                                                                  "no_repeat_ngram_size",
                                                                  "encoder_no_repeat_ngram_size",
                                                                  "bad_words_ids",
                                                                  "suppress_tokens",
                                                                  "begin_suppress_tokens",
                                                                  "forced_bos_token_id",
                                                                  "forced_eos_token_id",
                                                                  "exponential_decay_length_penalty"});

}  // namespace

GenerationKeys read_generation_keys(const TextFolders& folders) {
  if (const Path file = folders.find(kGenerationConfigFile); !file.empty())
    return {read_json_object(file), file.string()};
  const Path file = folders.find("config.json");
  GenerationKeys keys{.place = file.string()};
  if (file.empty()) return keys;
  const Json config = read_json_object(file);
  for (const char* key : kOlderGenerationKeys) {
    if (config.contains(key)) keys.values[key] = config[key];
  }
  // Some configs list all of transformers' defaults, and nobody meant this one.
  if (keys.values.value("max_length", Json()) == 20) keys.values.erase("max_length");
  return keys;
}

}  // namespace shoal
