#include "shoal/text/bpe/merger.h"

#include <algorithm>
#include <functional>

#include "shoal/base/error.h"
#include "shoal/text/bpe/unicode.h"

namespace shoal::bpe {
namespace {

constexpr size_t kFewTokens = 32;

}  // namespace

Merger::Merger(Vocabulary vocabulary, const Setting& model, bool byte_level)
    : vocabulary_(std::move(vocabulary)),
      byte_level_(byte_level),
      fuse_unknown_(model["fuse_unk"].flag_or(false)),
      ignore_merges_(model["ignore_merges"].flag_or(false)),
      cuts_at_space_marks_(!byte_level && !ignore_merges_ && !vocabulary_.merges_across_words() &&
                           vocabulary_.find(kSpaceMark) != kNoToken) {
  if (model["dropout"].number_or(0) != 0) model["dropout"].reject_as_unsupported();
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model[key].text_or("").empty()) model[key].reject_as_unsupported();
  }
  const bool byte_fallback = model["byte_fallback"].flag_or(false);
  for (int byte = 0; byte < 256; ++byte) {
    const std::string token =
        byte_level ? spell_bytes(std::string(1, static_cast<char>(byte))) : fmt::format("<0x{:02X}>", byte);
    byte_tokens_[byte] = byte_level || byte_fallback ? vocabulary_.find(token) : kNoToken;
  }
  if (const Setting unknown = model["unk_token"]; !unknown.is_null()) {
    unknown_ = vocabulary_.find(unknown.text());
    const bool needed = std::ranges::count(byte_tokens_, kNoToken) > 0;
    if (unknown_ == kNoToken && needed) unknown.reject("is not in the vocabulary");
  }
}

size_t Merger::independent_prefix(std::string_view word) const {
  if (!cuts_at_space_marks_) return word.size();
  size_t marks = 0;
  while (word.substr(marks).starts_with(kSpaceMark)) marks += kSpaceMark.size();
  return std::min(word.find(kSpaceMark, marks), word.size());
}

// Without an unknown token the character is left out, as Hugging Face does.
void Merger::add_unknown(size_t end, std::vector<WordToken>& tokens) const {
  if (unknown_ == kNoToken) return;
  if (fuse_unknown_ && !tokens.empty() && tokens.back().id == unknown_) tokens.pop_back();
  tokens.push_back({unknown_, static_cast<uint32_t>(end)});
}

void Merger::split_bytes(std::string_view word, std::vector<WordToken>& tokens) const {
  for (uint32_t i = 0; i < word.size(); ++i) {
    const TokenId id = byte_tokens_[static_cast<uint8_t>(word[i])];
    if (id == kNoToken) {
      add_unknown(i + 1, tokens);
    } else {
      tokens.push_back({id, i + 1});
    }
  }
}

void Merger::split_characters(std::string_view word, std::vector<WordToken>& tokens) const {
  const auto byte_token = [&](char byte) { return byte_tokens_[static_cast<uint8_t>(byte)]; };
  for (uint32_t end = 0; end < word.size();) {
    const std::string_view character = word.substr(end, first_character(word.substr(end)).size);
    if (const TokenId id = vocabulary_.find(character); id != kNoToken) {
      end += character.size();
      tokens.push_back({id, end});
    } else if (std::ranges::count(character, kNoToken, byte_token) == 0) {
      for (const char byte : character) tokens.push_back({byte_token(byte), ++end});
    } else {
      end += character.size();
      add_unknown(end, tokens);
    }
  }
}

// Searching a few pairs for the best costs less than a queue, and looks each up only once.
void Merger::apply_merges_to_few(std::vector<WordToken>& tokens) const {
  std::array<Merge, kFewTokens> pairs;  // of each token and the next
  const auto look_up = [&](size_t left) {
    if (left >= tokens.size()) return;
    pairs[left] =
        left + 1 < tokens.size() ? vocabulary_.merge(tokens[left].id, tokens[left + 1].id) : Merge{};
  };
  for (size_t left = 0; left < tokens.size(); ++left) look_up(left);
  while (tokens.size() > 1) {
    const std::span live(pairs.data(), tokens.size());
    const auto best = std::ranges::min_element(live, {}, &Merge::rank);
    if (best->merged == kNoToken) return;
    const auto left = best - live.begin();
    tokens[left + 1].id = best->merged;
    tokens.erase(tokens.begin() + left);
    std::shift_left(best, live.end(), 1);
    look_up(left - 1);
    look_up(left);
  }
}

// The tokens form a linked list. The queue holds (rank, position) of pairs, some of which have since changed.
void Merger::apply_merges(Scratch& scratch) const {
  auto& tokens = scratch.tokens;
  auto& links = scratch.links;
  auto& queue = scratch.queue;
  const auto count = static_cast<uint32_t>(tokens.size());
  const auto merge_at = [&](uint32_t left) {
    const bool is_pair = left < count && tokens[left].id != kNoToken && links[left].next < count;
    return is_pair ? vocabulary_.merge(tokens[left].id, tokens[links[left].next].id) : Merge{};
  };
  const auto offer = [&](uint32_t left) {
    if (const Merge merge = merge_at(left); merge.merged != kNoToken) {
      queue.push_back(uint64_t{merge.rank} << 32 | left);
      std::ranges::push_heap(queue, std::greater());
    }
  };

  queue.clear();
  links.resize(count);
  for (uint32_t i = 0; i < count; ++i) links[i] = {i - 1, i + 1};
  for (uint32_t i = 0; i < count; ++i) offer(i);
  while (!queue.empty()) {
    std::ranges::pop_heap(queue, std::greater());
    const auto left = static_cast<uint32_t>(queue.back());
    const auto rank = static_cast<uint32_t>(queue.back() >> 32);
    queue.pop_back();
    const Merge merge = merge_at(left);
    if (merge.merged == kNoToken || merge.rank != rank) continue;
    const uint32_t right = links[left].next;
    tokens[left] = {merge.merged, tokens[right].end};
    tokens[right].id = kNoToken;
    links[left].next = links[right].next;
    if (links[left].next < count) links[links[left].next].previous = left;
    offer(links[left].previous);
    offer(left);
  }
  std::erase_if(tokens, [](const WordToken& token) { return token.id == kNoToken; });
}

std::span<const WordToken> Merger::merge(std::string_view word, Scratch& scratch) const {
  if (word.size() >= UINT32_MAX) fail_input("the text has a single word of over 4 GB");
  scratch.tokens.clear();
  if (ignore_merges_) {
    const TokenId whole = byte_level_ ? vocabulary_.find(spell_bytes(word)) : vocabulary_.find(word);
    if (whole != kNoToken) {
      scratch.tokens.push_back({whole, static_cast<uint32_t>(word.size())});
      return scratch.tokens;
    }
  }
  if (byte_level_) {
    split_bytes(word, scratch.tokens);
  } else {
    split_characters(word, scratch.tokens);
  }
  if (scratch.tokens.size() <= kFewTokens) {
    apply_merges_to_few(scratch.tokens);
  } else {
    apply_merges(scratch);
  }
  return scratch.tokens;
}

}  // namespace shoal::bpe
