// Making a saved tokenizer give, under transformers' AutoTokenizer, the ids that shoal gives. AutoTokenizer
// goes by the model's type as well as by the tokenizer's own files.
#pragma once

#include <string_view>

#include "shoal/text/tokenizer.h"

namespace shoal {

// Throws InputError if no saved copy of the tokenizer could give its ids beside a model of this type.
void check_tokenizer_suits(const TextFolders& folders, std::string_view model_type);

// Amends the copy of `tokenizer` in `folder`.
void suit_saved_tokenizer(FileSystem& files, const Path& folder, const Tokenizer& tokenizer,
                          std::string_view model_type);

}  // namespace shoal
