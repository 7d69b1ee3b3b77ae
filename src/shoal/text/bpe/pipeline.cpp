#include "shoal/text/bpe/pipeline.h"

#include <algorithm>
#include <numeric>

namespace shoal::bpe {
namespace {

// The state of one call of encode.
class TextEncoder {
 public:
  TextEncoder(const Pipeline& pipeline, WordCache& cache, const EncodeOptions& options)
      : pipeline_(pipeline), cache_(cache), literal_(options) {}

  void add_inserted(std::span<const TokenId> ids, const Piece& place) {
    for (const TokenId id : ids) add_token(id, place, 0, 0);
  }

  void add_text(const Piece& text) {
    split_added(pipeline_.raw_tokens, text, [&](const Piece& raw) {
      split_added(pipeline_.normalized_tokens, pipeline_.normalizer.apply(raw, normalized_),
                  [&](const Piece& plain) {
                    pipeline_.pre_tokenizer.split(plain, [&](const Piece& word) { add_word(word); });
                  });
    });
  }

  Encoding take() { return std::move(encoding_); }

 private:
  void add_token(TokenId id, const Piece& piece, size_t begin, size_t end) {
    encoding_.ids.push_back(id);
    if (piece.origins != nullptr) encoding_.offsets.push_back({piece.origins[begin], piece.origins[end]});
  }

  template <class Between>
  void split_added(const AddedMatcher& matcher, const Piece& piece, const Between& between) {
    matcher.split(piece, literal_, [&](std::optional<TokenId> id, const Piece& part) {
      if (id) {
        add_token(*id, part, 0, part.bytes.size());
      } else {
        between(part);
      }
    });
  }

  void add_word(const Piece& word) {
    for (size_t begin = 0; begin < word.bytes.size();) {
      const size_t end = begin + pipeline_.merger.independent_prefix(word.bytes.substr(begin));
      add_merged(word.slice(begin, end));
      begin = end;
    }
  }

  void add_merged(const Piece& word) {
    WordCache::Entry& entry = cache_.slot(word.bytes);
    size_t begin = 0;
    if (entry.holds(word.bytes)) {
      for (size_t i = 0; i < entry.count; begin = entry.ends[i++])
        add_token(entry.ids[i], word, begin, entry.ends[i]);
      return;
    }
    const std::span<const WordToken> tokens = pipeline_.merger.merge(word.bytes, scratch_);
    entry.store(word.bytes, tokens);
    for (const WordToken& token : tokens) {
      add_token(token.id, word, begin, token.end);
      begin = token.end;
    }
  }

  const Pipeline& pipeline_;
  WordCache& cache_;
  LiteralRanges literal_;
  std::vector<EditedPiece> normalized_;
  Merger::Scratch scratch_;
  Encoding encoding_;
};

}  // namespace

Pipeline::Pipeline(Description description)
    : Description(std::move(description)),
      normalizer(steps["normalizer"]),
      pre_tokenizer(steps["pre_tokenizer"]),
      merger(std::move(vocabulary), steps["model"], pre_tokenizer.byte_level()),
      decoder(steps["decoder"]) {
  const StringTable& tokens = merger.vocabulary().tokens();
  for (TokenId id = 0; id < tokens.size(); ++id) {
    token_bytes.set(id, tokens[id].empty() ? "" : decoder.bytes_of(tokens[id], false));
  }
  std::vector<EditedPiece> storage;
  for (const AddedToken& token : added) {
    const std::string_view text =
        token.normalized ? normalizer.apply({token.content}, storage).bytes : token.content;
    (token.normalized ? normalized_tokens : raw_tokens).add(text, token);
    added_ids[token.content] = token.id;
    token_bytes.set(token.id, decoder.bytes_of(text, tokens[token.id].empty()));
  }
}

const AddedToken* Pipeline::find_added(TokenId id) const {
  const auto found = std::ranges::lower_bound(added, id, {}, &AddedToken::id);
  return found != added.end() && found->id == id ? &*found : nullptr;
}

Encoding Pipeline::encode(std::string_view text, const EncodeOptions& options, bool with_offsets) const {
  std::vector<size_t> origins(with_offsets ? text.size() + 1 : 0);
  std::iota(origins.begin(), origins.end(), 0);
  const Piece whole = {text, with_offsets ? origins.data() : nullptr, true};

  std::unique_ptr<WordCache> cache = caches.take();
  TextEncoder encoder(*this, *cache, options);
  if (options.add_special_tokens) encoder.add_inserted(prefix, whole);
  encoder.add_text(whole);
  if (options.add_special_tokens) encoder.add_inserted(suffix, whole.slice(text.size(), text.size()));
  caches.give_back(std::move(cache));
  return encoder.take();
}

}  // namespace shoal::bpe
