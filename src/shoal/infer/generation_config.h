// Reads generation_config.json for generating: each key is honoured, changes nothing, or is refused.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "shoal/infer/sampling.h"
#include "shoal/text/text_folders.h"

namespace shoal {

// The temperature, filters, penalty and length that the model asks for, as transformers reads them; greedy if
// it says nothing. To generate, use read_generation_config.
GenerationDefaults read_generation_defaults(const TextFolders& folders);

// As read_generation_defaults, with the rules for tokens and with `changes`, a JSON object or nothing, laid
// over the file. Throws InputError, naming the key, for a way of generating that shoal lacks and for a change
// that would have no effect.
GenerationDefaults read_generation_config(const TextFolders& folders, std::string_view changes);

// The file's keys that choose tokens in ways that read_generation_defaults leaves out.
std::vector<std::string> keys_beyond_defaults(const TextFolders& folders);

}  // namespace shoal
