#include "shoal/text/bpe/vocabulary_files.h"

#include <simdjson.h>

#include <algorithm>

#include "shoal/base/error.h"

namespace shoal::bpe {
namespace {

simdjson::dom::object parse_large_object(simdjson::dom::parser& parser, const Path& path) {
  const std::string text = read_file(path);
  simdjson::dom::element root;
  if (const auto error = parser.parse(text).get(root)) {
    Setting::parse(text, path);  // slower, but its error has a line and a column
    fail_input("{}: {}", path.string(), simdjson::error_message(error));
  }
  simdjson::dom::object object;
  if (root.get(object) != simdjson::SUCCESS) fail_input("{}: its content must be an object", path.string());
  return object;
}

// The given members of an object as JSON, each followed by a comma.
std::string json_members(simdjson::dom::object object, std::initializer_list<std::string_view> keys) {
  std::string members;
  for (const std::string_view key : keys) {
    simdjson::dom::element value;
    if (object[key].get(value) == simdjson::SUCCESS)
      members += fmt::format("\"{}\":{},", key, simdjson::minify(value));
  }
  return members;
}

// size() saturates on large containers.
template <class Container>
size_t count_entries(const Container& container) {
  size_t count = 0;
  for ([[maybe_unused]] const auto& entry : container) ++count;
  return count;
}

void read_tokens(simdjson::dom::object tokens, const Path& path, Vocabulary& vocabulary) {
  vocabulary.reserve_tokens(count_entries(tokens));
  for (const auto [token, value] : tokens) {
    uint64_t id = 0;
    if (value.get(id) != simdjson::SUCCESS || id > kMaxTokenId) {
      fail_input("{}: the id of '{}' must be a whole number from 0 to {}", path.string(), token, kMaxTokenId);
    }
    if (!vocabulary.add_token(token, static_cast<TokenId>(id))) {
      fail_input("{}: the token '{}' or its id {} occurs twice", path.string(), token, id);
    }
  }
  if (vocabulary.tokens().size() == 0) fail_input("{}: the vocabulary is empty", path.string());
}

using MergeParts = std::optional<std::pair<std::string_view, std::string_view>>;

MergeParts merge_parts(std::string_view line) {
  const size_t space = line.find(' ');
  if (space == std::string_view::npos || space != line.rfind(' ')) return std::nullopt;
  return std::pair(line.substr(0, space), line.substr(space + 1));
}

MergeParts merge_parts(simdjson::dom::element entry) {
  std::string_view left;
  std::string_view right;
  if (entry.get(left) == simdjson::SUCCESS) return merge_parts(left);
  simdjson::dom::array pair;
  if (entry.get(pair) != simdjson::SUCCESS || pair.size() != 2 || pair.at(0).get(left) != simdjson::SUCCESS ||
      pair.at(1).get(right) != simdjson::SUCCESS) {
    return std::nullopt;
  }
  return std::pair(left, right);
}

void read_merge(const MergeParts& parts, const Path& path, std::string_view unit, size_t number,
                Vocabulary& vocabulary) {
  if (!parts) fail_input("{}: {} {} must be two tokens", path.string(), unit, number);
  if (!vocabulary.add_merge(parts->first, parts->second)) {
    fail_input("{}: {} {} joins '{}' and '{}', but the vocabulary lacks one of them or the result",
               path.string(), unit, number, parts->first, parts->second);
  }
}

}  // namespace

Setting read_tokenizer_json(const Path& path, Vocabulary& vocabulary) {
  simdjson::dom::parser parser;
  const simdjson::dom::object root = parse_large_object(parser, path);
  simdjson::dom::object model;
  if (root["model"].get(model) != simdjson::SUCCESS) fail_input("{}: model must be an object", path.string());

  std::string model_options =
      json_members(model, {"type", "dropout", "unk_token", "fuse_unk", "byte_fallback", "ignore_merges",
                           "continuing_subword_prefix", "end_of_word_suffix"});
  if (!model_options.empty()) model_options.pop_back();
  const std::string steps =
      json_members(root, {"added_tokens", "normalizer", "pre_tokenizer", "post_processor", "decoder"});
  Setting rest = Setting::parse(fmt::format(R"({{{}"model":{{{}}}}})", steps, model_options), path);
  if (rest["model"]["type"].text_or("BPE") != "BPE") rest["model"]["type"].reject_as_unsupported();

  simdjson::dom::object tokens;
  simdjson::dom::array merges;
  if (model["vocab"].get(tokens) != simdjson::SUCCESS || model["merges"].get(merges) != simdjson::SUCCESS) {
    rest["model"].reject("must be BPE, with an object 'vocab' and a list 'merges'");
  }
  read_tokens(tokens, path, vocabulary);
  vocabulary.reserve_merges(count_entries(merges));
  size_t number = 0;
  for (const simdjson::dom::element entry : merges)
    read_merge(merge_parts(entry), path, "merge", ++number, vocabulary);
  return rest;
}

Vocabulary read_vocab_and_merges(const Path& vocab_json, const Path& merges_txt) {
  Vocabulary vocabulary;
  simdjson::dom::parser parser;
  read_tokens(parse_large_object(parser, vocab_json), vocab_json, vocabulary);

  const std::string text = read_file(merges_txt);
  vocabulary.reserve_merges(std::ranges::count(text, '\n') + 1);
  std::string_view rest = text;
  for (size_t number = 1; !rest.empty(); ++number) {
    std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    if (line.ends_with('\r')) line.remove_suffix(1);
    if (line.empty() || line.starts_with("#version")) continue;
    read_merge(merge_parts(line), merges_txt, "line", number, vocabulary);
  }
  return vocabulary;
}

}  // namespace shoal::bpe
