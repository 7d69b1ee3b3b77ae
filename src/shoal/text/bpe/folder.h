// What a tokenizer's folder says, read the way transformers reads it.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "shoal/text/bpe/setting.h"
#include "shoal/text/bpe/vocabulary.h"
#include "shoal/text/text_folders.h"

namespace shoal::bpe {

struct Description {
  Vocabulary vocabulary;
  Setting steps;  // "normalizer", "pre_tokenizer", "model" and "decoder", as in tokenizer.json
  std::vector<AddedToken> added;  // in order of id
  std::map<std::string, std::string> named;
  std::vector<TokenId> prefix;  // what add_special_tokens puts before a text
  std::vector<TokenId> suffix;  // and after it
  std::vector<Path> files;
  std::map<std::string, std::string> pinned_settings;
  bool has_new_tokens = false;  // which the files lack
};

Description read_folder(const TextFolders& folders, const NewTokens& more = {});

}  // namespace shoal::bpe
