// The config of a model small enough for any test. Only for tests that link the models folder.
#pragma once

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/models/config.h"

namespace shoal::test {

// `settings` are more fields of its config.json.
inline ModelConfig tiny_config(std::string_view family, std::string_view settings) {
  Json config =
      parse_json(R"({"vocab_size": 261, "hidden_size": 24, "intermediate_size": 32, "num_hidden_layers": 2,
      "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 128, "initializer_range": 0.3,
      "tie_word_embeddings": false})",
                 "test");
  if (family == "gpt2") config = {{"vocab_size", 261}, {"initializer_range", 0.3}};
  config["model_type"] = family;
  config.update(parse_json(fmt::format("{{{}}}", settings), "test"));
  return parse_model_config(config, "test");
}

}  // namespace shoal::test
