#include "shoal/text/bpe/added_matcher.h"

#include <algorithm>

#include "shoal/text/bpe/unicode.h"

namespace shoal::bpe {
namespace {

uint64_t trie_edge(uint32_t node, char byte) { return uint64_t{node} << 8 | static_cast<uint8_t>(byte); }

bool inside_word(std::string_view text, size_t begin, size_t end) {
  return (begin > 0 && is_word_character(last_character(text.substr(0, begin)).code)) ||
         (end < text.size() && is_word_character(first_character(text.substr(end)).code));
}

}  // namespace

LiteralRanges::LiteralRanges(const EncodeOptions& options) : tokens_(options.literal_tokens) {
  for (const ByteRange& range : options.literal) {
    if (range.begin < range.end) ranges_.push_back(range);
  }
  std::ranges::sort(ranges_, {}, &ByteRange::begin);
  for (size_t i = 1; i < ranges_.size(); ++i) ranges_[i].end = std::max(ranges_[i].end, ranges_[i - 1].end);
}

bool LiteralRanges::hold_back(const AddedToken& token) const {
  return tokens_ ? std::ranges::binary_search(*tokens_, token.id) : token.special;
}

bool LiteralRanges::touch(const Piece& piece, size_t begin, size_t end) const {
  if (ranges_.empty()) return false;
  const auto range = std::ranges::upper_bound(ranges_, piece.origins[begin], {}, &ByteRange::end);
  // The last byte may be one of several that a normaliser made of one character.
  return range != ranges_.end() && range->begin < std::max(piece.origins[end], piece.origins[end - 1] + 1);
}

void AddedMatcher::add(std::string_view text, const AddedToken& token) {
  if (text.empty()) return;
  if (token.rstrip || text.find(' ') != std::string_view::npos) reaches_over_spaces_ = true;
  starts_token_[static_cast<uint8_t>(text[0])] = true;
  uint32_t node = 0;
  for (const char byte : text)
    node = children_.try_emplace(trie_edge(node, byte), children_.size() + 1).first->second;
  tokens_.try_emplace(node, token);
}

AddedMatcher::Match AddedMatcher::longest_at(const Piece& piece, size_t begin,
                                             const LiteralRanges& literal) const {
  Match match;
  uint32_t node = 0;
  for (size_t end = begin; end < piece.bytes.size();) {
    const auto child = children_.find(trie_edge(node, piece.bytes[end++]));
    if (child == children_.end()) break;
    node = child->second;
    const auto found = tokens_.find(node);
    if (found == tokens_.end() || (literal.hold_back(found->second) && literal.touch(piece, begin, end)))
      continue;
    match = {&found->second, end};
  }
  return match;
}

void AddedMatcher::split(const Piece& piece, const LiteralRanges& literal, const Sink& sink) const {
  const std::string_view text = piece.bytes;
  size_t done = 0;
  for (size_t at = tokens_.empty() ? text.size() : 0; at < text.size();) {
    if (!starts_token_[static_cast<uint8_t>(text[at])]) {
      ++at;
      continue;
    }
    const Match match = longest_at(piece, at, literal);
    if (match.token != nullptr && !(match.token->single_word && inside_word(text, at, match.end))) {
      // The token may lie in white space that the one before it swallowed.
      size_t begin = std::max(at, done);
      size_t end = std::max(match.end, done);
      if (match.token->lstrip) begin -= trailing_space(text.substr(done, begin - done));
      if (match.token->rstrip) end += leading_space(text.substr(end));
      if (done < begin) sink(std::nullopt, piece.slice(done, begin));
      sink(match.token->id, piece.slice(begin, end));
      done = end;
    }
    at = std::max(at + 1, match.end);
  }
  if (done < text.size()) sink(std::nullopt, piece.slice(done, text.size()));
}

}  // namespace shoal::bpe
