#include "shoal/text/bpe/saving.h"

#include <simdjson.h>

#include "shoal/base/json.h"

namespace shoal::bpe {
namespace {

Json with_token_fields(Json entry, const AddedToken& token) {
  entry.update({{"content", token.content},
                {"single_word", token.single_word},
                {"lstrip", token.lstrip},
                {"rstrip", token.rstrip},
                {"normalized", token.normalized},
                {"special", token.special}});
  return entry;
}

// The list is spliced into the text, since Json takes quadratic time over a vocabulary.
void list_in_tokenizer_json(const Pipeline& pipeline, std::string& text) {
  Json list = Json::array();
  for (const AddedToken& token : pipeline.added) list.push_back(with_token_fields({{"id", token.id}}, token));
  const simdjson::padded_string padded(text);
  simdjson::ondemand::parser parser;
  simdjson::ondemand::document document = parser.iterate(padded);
  simdjson::ondemand::array stored;
  if (document["added_tokens"].get(stored) == simdjson::SUCCESS) {
    const std::string_view old = stored.raw_json();
    text.replace(old.data() - padded.data(), old.size(), dump_json(list, 2));
  } else {
    text.insert(text.rfind('}'), R"(,"added_tokens":)" + dump_json(list, 2));
  }
}

// Once it lists the tokens, readers pass over the older files, so it must name them too.
void list_in_tokenizer_config(const Pipeline& pipeline, std::string& text) {
  Json config = text.empty() ? Json::object() : parse_json(text, "tokenizer_config.json");
  Json listed = Json::object();
  for (const AddedToken& token : pipeline.added)
    listed[std::to_string(token.id)] = with_token_fields(Json::object(), token);
  config["added_tokens_decoder"] = std::move(listed);
  for (const auto& [name, content] : pipeline.named) config[name] = content;
  text = dump_json(config, 2) + "\n";
}

}  // namespace

std::map<std::string, std::string> saved_files(const Pipeline& pipeline) {
  std::map<std::string, std::string> texts;
  for (const Path& file : pipeline.files) texts[file.filename().string()] = read_file(file);
  if (!pipeline.has_new_tokens) return texts;
  if (texts.contains("tokenizer.json")) list_in_tokenizer_json(pipeline, texts["tokenizer.json"]);
  list_in_tokenizer_config(pipeline, texts["tokenizer_config.json"]);
  texts.erase("added_tokens.json");
  return texts;
}

}  // namespace shoal::bpe
