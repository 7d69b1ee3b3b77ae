#include "shoal/text/chat/targets.h"

#include <algorithm>

namespace shoal::chat {
namespace {

// A merge across the end of the prompt would train the last answer after ids that serving never sends.
Encoding encode_after_prompt(const Tokenizer& tokenizer, std::span<const TokenId> turn_markers,
                             const TrainingText& text) {
  Encoding joint = encode_rendered(tokenizer, turn_markers, text.text);
  Encoding apart = encode_rendered(tokenizer, turn_markers, text.text.slice(0, text.prompt_size));
  if (std::ranges::mismatch(apart.ids, joint.ids).in1 == apart.ids.end()) return joint;
  const Encoding rest = encode_rendered(tokenizer, turn_markers, text.text.slice(text.prompt_size));
  apart.ids.insert(apart.ids.end(), rest.ids.begin(), rest.ids.end());
  for (const auto& [begin, end] : rest.offsets) {
    apart.offsets.push_back({.begin = text.prompt_size + begin, .end = text.prompt_size + end});
  }
  // SentencePiece puts a space before each text it is given.
  if (tokenizer.decode(apart.ids, false) != tokenizer.decode(joint.ids, false)) return joint;
  return apart;
}

// The first token that holds text from `position` on. White space that a special token swallows does not
// count.
size_t first_token_from(const Tokenizer& tokenizer, const Encoding& encoding, size_t position) {
  size_t i =
      std::ranges::lower_bound(encoding.offsets, position, {}, &ByteRange::begin) - encoding.offsets.begin();
  while (i > 0 && encoding.offsets[i - 1].end > position && !tokenizer.is_special(encoding.ids[i - 1])) --i;
  return i;
}

size_t after_blank_tokens(const Tokenizer& tokenizer, const std::vector<TokenId>& ids, size_t i) {
  while (i < ids.size() && !tokenizer.is_special(ids[i]) &&
         jinja::kept_by_strip(tokenizer.token_bytes(ids[i])).end == 0)
    ++i;
  return i;
}

}  // namespace

Encoding encode_rendered(const Tokenizer& tokenizer, std::span<const TokenId> turn_markers,
                         const jinja::Text& text) {
  std::vector<ByteRange> literal;
  for (const auto& [begin, end, source] : text.foreign()) literal.push_back({.begin = begin, .end = end});
  return tokenizer.encode_with_offsets(text.view(), {.literal = literal, .literal_tokens = turn_markers});
}

TrainingTokens mark_targets(const Tokenizer& tokenizer, std::span<const TokenId> turn_markers,
                            std::span<const TokenId> stop_tokens, const TrainingText& text) {
  const Encoding encoding = encode_after_prompt(tokenizer, turn_markers, text);
  const std::vector<TokenId>& ids = encoding.ids;
  const auto is_stop = [&](size_t i) {
    return i < ids.size() && std::ranges::count(stop_tokens, ids[i]) > 0;
  };
  std::vector<bool> is_target(ids.size());
  for (const jinja::Span& answer : text.answers) {
    size_t i = first_token_from(tokenizer, encoding, answer.begin);
    bool stopped = false;
    for (; !stopped && i < ids.size() && encoding.offsets[i].begin < answer.end; ++i) {
      is_target[i] = true;
      stopped = is_stop(i) && tokenizer.is_special(ids[i]);
    }
    // Some templates leave the end of a turn to the next turn, or to the end of the text.
    const size_t next = after_blank_tokens(tokenizer, ids, i);
    if (stopped || (i > 0 && is_stop(i - 1)) || !is_stop(next)) continue;
    for (; i <= next; ++i) is_target[i] = true;
  }
  for (const jinja::Span& context : text.context) {
    for (size_t i = first_token_from(tokenizer, encoding, context.begin);
         i < ids.size() && encoding.offsets[i].begin < context.end; ++i) {
      is_target[i] = false;
    }
  }
  return {.ids = ids, .is_target = std::move(is_target)};
}

bool end_last_answer(TrainingTokens& tokens, std::span<const TokenId> stop_tokens, TokenId eos) {
  size_t end = tokens.ids.size();
  while (end > 0 && !tokens.is_target[end - 1]) --end;
  if (end == 0 || std::ranges::count(stop_tokens, tokens.ids[end - 1]) > 0) return false;
  tokens.ids.resize(end);
  tokens.is_target.resize(end);
  tokens.ids.push_back(eos);
  tokens.is_target.push_back(true);
  return true;
}

std::optional<TokenId> quoted_marker(const Tokenizer& tokenizer, std::span<const TokenId> turn_markers,
                                     const jinja::Text& text) {
  for (const auto& [begin, end, source] : text.foreign()) {
    const std::string_view part = text.view().substr(begin, end - begin);
    for (const TokenId id : turn_markers) {
      if (part.find(tokenizer.token(id)) != std::string::npos) return id;
    }
  }
  return std::nullopt;
}

std::vector<TokenId> closing_tokens(const Tokenizer& tokenizer, const jinja::Text& text) {
  if (text.foreign().empty()) return {};
  const Encoding encoding = encode_rendered(tokenizer, {}, text);
  std::vector<TokenId> closing;
  for (size_t i = first_token_from(tokenizer, encoding, text.foreign().back().end);; ++i) {
    i = after_blank_tokens(tokenizer, encoding.ids, i);
    if (i == encoding.ids.size() ||
        std::ranges::count(tokenizer.added_tokens(), encoding.ids[i], &AddedToken::id) == 0)
      return closing;
    closing.push_back(encoding.ids[i]);
  }
}

}  // namespace shoal::chat
