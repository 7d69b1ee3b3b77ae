// The chat settings of a model folder: reading them, and writing them back.
#pragma once

#include "shoal/text/text_codec.h"
#include "shoal/text/text_folders.h"
#include "shoal/text/tokenizer.h"

namespace shoal::chat {

constexpr const char* kDefaultTemplate = "default";
constexpr const char* kToolTemplate = "tool_use";

struct TemplateSource {
  std::string text;
  std::string place;  // for messages
};

struct Settings {
  std::map<std::string, TemplateSource> templates;  // by name
  TemplateArgs template_args;
  std::optional<std::string> system;
  std::optional<TokenId> eos;
  std::vector<TokenId> stop_tokens;
  std::string generation_config;  // a JSON object

  void add_stop_token(TokenId id);
};

// The templates are those of the first folder that has a default one, and any in the folders before it.
Settings read_settings(const TextFolders& folders, const Tokenizer& tokenizer, const ChatOptions& options);
void write_settings(FileSystem& files, const Path& folder, const Tokenizer& tokenizer,
                    const Settings& settings);

// Removes the keys, such as _name_or_path and vocab_file, in which transformers notes where it read a model.
void drop_local_paths(Json& config);

// Throws InputError unless a template could use this name and it is not one that the conversation sets.
void check_argument_name(const std::string& name);

}  // namespace shoal::chat
