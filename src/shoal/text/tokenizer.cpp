#include "shoal/text/tokenizer.h"

#include <simdjson.h>

#include <utility>

#include "shoal/base/json.h"
#include "shoal/text/bpe/pipeline.h"
#include "shoal/text/bpe/unicode.h"

namespace shoal {
namespace {

std::optional<TokenId> named_token_id(const Tokenizer& tokenizer, const std::string& name) {
  const auto found = tokenizer.named_tokens().find(name);
  return found == tokenizer.named_tokens().end() ? std::nullopt : tokenizer.token_id(found->second);
}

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
void list_in_tokenizer_json(const bpe::Pipeline& pipeline, std::string& text) {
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
void list_in_tokenizer_config(const bpe::Pipeline& pipeline, std::string& text) {
  Json config = text.empty() ? Json::object() : parse_json(text, "tokenizer_config.json");
  Json listed = Json::object();
  for (const AddedToken& token : pipeline.added)
    listed[std::to_string(token.id)] = with_token_fields(Json::object(), token);
  config["added_tokens_decoder"] = std::move(listed);
  for (const auto& [name, content] : pipeline.named) config[name] = content;
  text = dump_json(config, 2) + "\n";
}

}  // namespace

Tokenizer::Tokenizer(std::shared_ptr<const bpe::Pipeline> pipeline) : pipeline_(std::move(pipeline)) {}

Tokenizer Tokenizer::load(const TextFolders& folders, const NewTokens& more) {
  return Tokenizer(std::make_shared<const bpe::Pipeline>(bpe::read_folder(folders, more)));
}

std::vector<TokenId> Tokenizer::encode(std::string_view text, bool add_special_tokens) const {
  return pipeline_->encode(text, {.add_special_tokens = add_special_tokens}, false).ids;
}

Encoding Tokenizer::encode_with_offsets(std::string_view text, const EncodeOptions& options) const {
  return pipeline_->encode(text, options, true);
}

size_t Tokenizer::last_cut(std::string_view text) const {
  if (!pipeline_->normalizer.is_local() || !pipeline_->pre_tokenizer.cuts_at_spaces() ||
      pipeline_->raw_tokens.reaches_over_spaces() || pipeline_->normalized_tokens.reaches_over_spaces()) {
    return 0;
  }
  for (size_t at = text.rfind(' '); at != std::string_view::npos && at > 0; at = text.rfind(' ', at - 1)) {
    if (bpe::is_word_character(bpe::last_character(text.substr(0, at)).code)) return at;
  }
  return 0;
}

std::string Tokenizer::decode(std::span<const TokenId> ids, bool skip_special) const {
  StreamDecoder stream(*this, skip_special);
  std::string text;
  for (const TokenId id : ids) text += stream.push(id);
  return text += stream.finish();
}

int32_t Tokenizer::size() const { return pipeline_->token_bytes.size(); }

std::optional<TokenId> Tokenizer::token_id(std::string_view token) const {
  if (const auto added = pipeline_->added_ids.find(token); added != pipeline_->added_ids.end())
    return added->second;
  const TokenId id = pipeline_->merger.vocabulary().find(token);
  return id == bpe::kNoToken ? std::nullopt : std::optional(id);
}

std::string_view Tokenizer::token(TokenId id) const {
  const AddedToken* added = pipeline_->find_added(id);
  return added != nullptr ? added->content : pipeline_->merger.vocabulary().tokens()[id];
}

std::string_view Tokenizer::token_bytes(TokenId id) const { return pipeline_->token_bytes[id]; }

bool Tokenizer::is_special(TokenId id) const {
  const AddedToken* added = pipeline_->find_added(id);
  return added != nullptr && added->special;
}

const std::vector<AddedToken>& Tokenizer::added_tokens() const { return pipeline_->added; }
std::optional<TokenId> Tokenizer::bos_id() const { return named_token_id(*this, "bos_token"); }
std::optional<TokenId> Tokenizer::eos_id() const { return named_token_id(*this, "eos_token"); }
const std::map<std::string, std::string>& Tokenizer::named_tokens() const { return pipeline_->named; }
bool Tokenizer::has_new_tokens() const { return pipeline_->has_new_tokens; }

std::map<std::string, std::string> Tokenizer::saved_files() const {
  std::map<std::string, std::string> texts;
  for (const Path& file : pipeline_->files) texts[file.filename().string()] = read_file(file);
  if (!pipeline_->has_new_tokens) return texts;
  if (texts.contains("tokenizer.json")) list_in_tokenizer_json(*pipeline_, texts["tokenizer.json"]);
  list_in_tokenizer_config(*pipeline_, texts["tokenizer_config.json"]);
  texts.erase("added_tokens.json");
  return texts;
}

const std::map<std::string, std::string>& Tokenizer::pinned_settings() const {
  return pipeline_->pinned_settings;
}

StreamDecoder::StreamDecoder(Tokenizer tokenizer, bool skip_special, std::span<const TokenId> prompt)
    : tokenizer_(std::move(tokenizer)), skip_special_(skip_special) {
  for (const TokenId id : prompt) push(id);
}

std::string StreamDecoder::push(TokenId id) {
  const std::string_view bytes = tokenizer_.token_bytes(id);
  if (bytes.empty() || (skip_special_ && tokenizer_.is_special(id))) return {};
  pending_ += bytes;
  if (std::exchange(at_start_, false))
    tokenizer_.pipeline_->decoder.trim_first(tokenizer_.token(id), pending_);
  std::string text;
  const size_t unfinished = bpe::append_repaired(text, pending_);
  pending_.erase(0, pending_.size() - unfinished);
  return text;
}

std::string StreamDecoder::finish() { return std::exchange(pending_, {}).empty() ? "" : "\uFFFD"; }

}  // namespace shoal
