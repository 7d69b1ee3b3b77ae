// Where a model says how it generates: generation_config.json or, in older models, config.json.
#pragma once

#include "shoal/base/json.h"
#include "shoal/text/text_folders.h"

namespace shoal {

constexpr const char* kGenerationConfigFile = "generation_config.json";

struct GenerationKeys {
  Json values = Json::object();
  std::string place;  // for messages
};

// As in transformers, config.json counts only if there is no generation_config.json.
GenerationKeys read_generation_keys(const TextFolders& folders);

}  // namespace shoal
