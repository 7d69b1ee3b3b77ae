#include "shoal/text/tokenizer.h"

#include <utility>

#include "shoal/text/bpe/pipeline.h"
#include "shoal/text/bpe/saving.h"
#include "shoal/text/bpe/unicode.h"

namespace shoal {
namespace {

std::optional<TokenId> named_token_id(const Tokenizer& tokenizer, const std::string& name) {
  const auto found = tokenizer.named_tokens().find(name);
  return found == tokenizer.named_tokens().end() ? std::nullopt : tokenizer.token_id(found->second);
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
const std::vector<Path>& Tokenizer::files() const { return pipeline_->files; }
std::map<std::string, std::string> Tokenizer::saved_files() const { return bpe::saved_files(*pipeline_); }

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
