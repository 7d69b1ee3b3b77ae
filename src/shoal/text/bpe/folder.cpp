#include "shoal/text/bpe/folder.h"

#include <algorithm>

#include "shoal/base/error.h"
#include "shoal/base/strings.h"
#include "shoal/text/bpe/classes.h"
#include "shoal/text/bpe/vocabulary_files.h"

namespace shoal::bpe {
namespace {

Setting read_if_found(const Path& file) {
  return file.empty() ? Setting() : Setting::parse(read_file(file), file);
}

// From a string, or an object with "content" and flags.
AddedToken added_token_from(const Setting& setting, TokenId id, bool special) {
  if (!setting.is_object()) return {.content = setting.text(), .id = id, .special = special};
  special = special || setting["special"].flag_or(false);
  return {.content = setting["content"].text(),
          .id = id,
          .special = special,
          .lstrip = setting["lstrip"].flag_or(false),
          .rstrip = setting["rstrip"].flag_or(false),
          .single_word = setting["single_word"].flag_or(false),
          .normalized = setting["normalized"].flag_or(!special)};
}

class FolderReader {
 public:
  explicit FolderReader(const TextFolders& folders) : folders_(folders) {}

  Description read(const NewTokens& more) && {
    read_vocabulary();
    config_ = read_settings("tokenizer_config.json");
    const Setting model_config = read_if_found(folders_.find("config.json"));
    const std::string model_type =
        config_["source_model_type"].text_or(model_config["model_type"].text_or(""));
    const TokenizerClass kind = choose_class(config_, tokenizer_json_, model_type);
    result_.pinned_settings["source_model_type"] = model_type;
    if (kind == TokenizerClass::generic &&
        config_["tokenizer_class"].text_or("").starts_with("LlamaTokenizer")) {
      result_.pinned_settings["tokenizer_class"] = "PreTrainedTokenizerFast";
    }
    result_.steps = class_steps(kind, config_, tokenizer_json_);
    if (config_["split_special_tokens"].flag_or(false))
      config_["split_special_tokens"].reject_as_unsupported();

    // The two older files count only where tokenizer_config.json does not list the added tokens itself.
    const bool older = !config_.has("added_tokens_decoder");
    read_added_tokens(older ? read_settings("added_tokens.json") : Setting());
    read_named_tokens(kind, older ? read_settings("special_tokens_map.json") : Setting());
    for (const std::string& content : more.special) add_new(content, true);
    for (const std::string& content : more.ordinary) add_new(content, false);
    for (const auto& [id, token] : added_) result_.added.push_back(token);
    read_post_processor();
    return std::move(result_);
  }

 private:
  Setting read_settings(std::string_view name) {
    const Path file = folders_.find(name);
    if (!file.empty()) result_.files.push_back(file);
    return read_if_found(file);
  }

  void read_vocabulary() {
    const Path folder = folders_.folder_with({"tokenizer.json", "vocab.json"});
    if (const Path file = TextFolders(folder).find("tokenizer.json"); !file.empty()) {
      result_.files = {file};
      tokenizer_json_ = read_tokenizer_json(file, result_.vocabulary);
    } else if (!folder.empty()) {
      result_.files = {folder / "vocab.json", folder / "merges.txt"};
      result_.vocabulary = read_vocab_and_merges(result_.files[0], result_.files[1]);
    } else if (!folders_.find("tokenizer.model").empty()) {
      fail_input(
          "{}: tokenizer.model is not supported; load and save it with transformers to get a tokenizer.json",
          folders_.string());
    } else {
      fail_input("{} has no tokenizer: expected tokenizer.json, or vocab.json and merges.txt",
                 folders_.string());
    }
  }

  TokenId next_id() const {
    return std::max(result_.vocabulary.tokens().size(), added_.empty() ? 0 : added_.rbegin()->first + 1);
  }

  // A known token keeps its id and takes the new flags. A new one whose id is taken gets the next free id.
  void add(AddedToken token) {
    if (token.content.empty()) return;
    if (const auto known = added_ids_.find(token.content); known != added_ids_.end()) {
      token.id = known->second;
    } else if (const TokenId id = result_.vocabulary.find(token.content); id != kNoToken) {
      token.id = id;
    } else if (token.id == kNoToken || added_.contains(token.id) ||
               !result_.vocabulary.tokens()[token.id].empty()) {
      token.id = next_id();
    }
    added_ids_[token.content] = token.id;
    added_[token.id] = token;
  }

  void add_special(const AddedToken& token) {
    if (const auto known = added_ids_.find(token.content); known != added_ids_.end()) {
      added_[known->second].special = true;
    } else {
      add(token);
    }
  }

  void add_new(const std::string& content, bool special) {
    if (added_ids_.contains(content)) return;
    add({.content = content, .id = kNoToken, .special = special});
    result_.has_new_tokens = true;
  }

  void read_added_tokens(const Setting& added_tokens_json) {
    for (const auto& [content, id] : added_tokens_json.members()) {
      add({.content = content, .id = id.token_id(), .normalized = true});
    }
    for (const Setting& token : tokenizer_json_["added_tokens"].items()) {
      add(added_token_from(token, token["id"].token_id(), false));
    }
    for (const auto& [key, token] : config_["added_tokens_decoder"].members()) {
      const TokenId id = parse_number<TokenId>(key).value_or(kNoToken);
      if (id < 0 || id > kMaxTokenId) token.reject("must have a token id as its key");
      add(added_token_from(token, id, false));
    }
  }

  // Takes in "bos_token", "image_token" and the like. Null unsets one.
  static void collect_named(const Setting& settings, std::map<std::string, AddedToken>& named) {
    for (const auto& [key, value] : settings.members()) {
      if (!key.ends_with("_token")) continue;
      if (value.is_null()) named.erase(key);
      if (value.is_text() || value.is_object()) named[key] = added_token_from(value, kNoToken, true);
    }
  }

  void read_named_tokens(TokenizerClass kind, const Setting& special_tokens_map) {
    // GPT-2's own files name neither a class nor any token.
    const bool is_gpt2 =
        !config_.has("tokenizer_class") && added_.size() == 1 && added_ids_.contains("<|endoftext|>");
    std::map<std::string, AddedToken> named;
    for (const auto& [key, content] :
         default_named_tokens(is_gpt2 && kind == TokenizerClass::generic ? TokenizerClass::gpt2 : kind)) {
      named[key] = {.content = content, .id = kNoToken, .special = true};
    }
    std::vector<Setting> unnamed;
    for (const Setting& settings : {config_, special_tokens_map}) {
      collect_named(settings, named);
      for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
        if (settings[key].is_object()) {
          collect_named(settings[key], named);
        } else {
          std::ranges::copy(settings[key].items(), std::back_inserter(unnamed));
        }
      }
    }
    std::erase_if(named, [](const auto& entry) { return entry.second.content.empty(); });

    // Tokens that are new get their ids in this order.
    for (const char* key :
         {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}) {
      if (named.contains(key)) add_special(named[key]);
    }
    for (const auto& [key, token] : named) {
      add_special(token);
      result_.named[key] = token.content;
    }
    for (const Setting& token : unnamed) {
      const AddedToken extra = added_token_from(token, kNoToken, true);
      if (kind == TokenizerClass::qwen2 || kind == TokenizerClass::qwen3_5 ||
          !added_ids_.contains(extra.content))
        add_special(extra);
    }
  }

  TokenId existing_id(const Setting& setting) const {
    const TokenId id = setting.token_id();
    if (id >= next_id()) setting.reject("is not the id of a token");
    return id;
  }

  // Wraps what earlier templates made.
  void read_template(const Setting& processor) {
    std::vector<TokenId> before;
    int texts = 0;
    for (const Setting& part : processor["single"].items()) {
      if (part.has("Sequence")) {
        ++texts;
        continue;
      }
      const Setting ids = processor["special_tokens"][part["SpecialToken"]["id"].text()]["ids"];
      if (ids.is_null()) ids.reject("is missing");
      for (const Setting& id : ids.items()) (texts == 0 ? before : result_.suffix).push_back(existing_id(id));
    }
    if (texts != 1) processor["single"].reject("must hold the text exactly once");
    result_.prefix.insert(result_.prefix.begin(), before.begin(), before.end());
  }

  void read_post_processor() {
    for (const Setting& step : tokenizer_json_["post_processor"].steps("processors")) {
      const std::string type = step["type"].text();
      if (type == "TemplateProcessing") {
        read_template(step);
      } else if (type != "ByteLevel") {  // that one only trims offsets
        step["type"].reject_as_unsupported();
      }
    }
    if (!tokenizer_json_.is_null()) return;  // transformers then ignores these two settings
    if (config_["add_bos_token"].flag_or(false) && result_.named.contains("bos_token")) {
      result_.prefix = {added_ids_.at(result_.named["bos_token"])};
    }
    if (config_["add_eos_token"].flag_or(false) && result_.named.contains("eos_token")) {
      result_.suffix = {added_ids_.at(result_.named["eos_token"])};
    }
  }

  const TextFolders& folders_;
  Setting tokenizer_json_;
  Setting config_;
  std::map<TokenId, AddedToken> added_;
  std::map<std::string, TokenId> added_ids_;
  Description result_;
};

}  // namespace

Description read_folder(const TextFolders& folders, const NewTokens& more) {
  return FolderReader(folders).read(more);
}

}  // namespace shoal::bpe
