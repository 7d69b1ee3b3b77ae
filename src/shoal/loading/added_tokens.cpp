#include "shoal/loading/added_tokens.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/base/json_fields.h"
#include "shoal/base/wording.h"
#include "shoal/loading/hub_tensors.h"
#include "shoal/models/peft_layout.h"
#include "shoal/models/tables.h"
#include "shoal/tensor/host_matrix.h"
#include "shoal/text/bpe/unicode.h"
#include "shoal/text/chat/markers.h"
#include "shoal/text/tokenizer.h"

namespace shoal {
namespace {

bool is_added_token(const Tokenizer& tokenizer, const std::string& text) {
  return std::ranges::count(tokenizer.added_tokens(), text, &AddedToken::content) > 0;
}

// A model whose own template ends answers with a token knows that template's other markers as text.
std::vector<std::string> missing_markers(const TextCodec& codec, const ModelSource& source,
                                         const ChatOptions& chat) {
  const auto is_token = [&](const std::string& marker) { return is_added_token(codec.tokenizer(), marker); };
  std::vector<std::string> missing = chat::markers_of(codec).all;
  std::erase_if(missing, is_token);
  if (missing.empty()) return {};
  const chat::Markers own =
      chat::markers_of(chat.template_text ? TextCodec::load(source.text_folder) : codec);
  if (own.closing.empty() || is_token(own.closing))
    std::erase_if(missing,
                  [&](const std::string& marker) { return std::ranges::count(own.all, marker) > 0; });
  return missing;
}

NewTokens tokens_to_add(const Recipe& recipe, const TextCodec& codec, const ModelSource& source,
                        const ChatOptions& chat) {
  NewTokens tokens{missing_markers(codec, source, chat)};
  const std::vector<std::string> markers = chat::markers_of(codec).all;
  for (const std::string& token : recipe.add_tokens) {
    std::string repaired;
    bpe::append_repaired(repaired, token);
    if (token.find_first_not_of(" \t\r\n") == std::string::npos || repaired != token)
      fail_input("--add-tokens: {} is blank, or is not UTF-8", quote_json(token));
    // A vocabulary spells the byte 0xE9 as "é". Every library gives an added token the id of that spelling.
    const Tokenizer& tokenizer = codec.tokenizer();
    if (const std::optional<TokenId> id = tokenizer.token_id(token);
        id && !is_added_token(tokenizer, token) && tokenizer.decode({&*id, 1}, false) != token) {
      fail_input("--add-tokens: {} is how the vocabulary spells token {}, which is other text; leave it out",
                 quote_json(token), *id);
    }
    (std::ranges::count(markers, token) > 0 ? tokens.special : tokens.ordinary).push_back(token);
  }
  return tokens;
}

// The tokens at which the model's own files say that it stops.
std::vector<int64_t> trained_stops(const TokenLearning& learning) {
  std::vector<int64_t> stops;
  for (const Path& file :
       {learning.source.config_file, learning.source.text_folder.find("generation_config.json")}) {
    if (file.empty()) continue;
    const Json json = read_json_object(file);
    std::ranges::copy(JsonFields(json, file.string()).integers("eos_token_id"), std::back_inserter(stops));
  }
  std::erase_if(stops, [&](int64_t id) {
    return id < 0 || id >= learning.model.config().tables_as_stored().vocabulary;
  });
  return stops;
}

// Rows of the head that were never a target all got the same gradients, so they are alike, or still small.
// Adapters on other layers cannot make such a row's logit stand out.
struct RowLikeness {
  RowLikeness(const HostTensor& head, TokenId token, const std::vector<TokenId>& others) {
    const auto dot = [](const std::vector<float>& a, const std::vector<float>& b) {
      return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
    };
    const std::vector<float> own = float_values(row_of(head, token));
    const double norm = std::sqrt(dot(own, own));
    double norms = 0;
    for (const TokenId other : others) {
      const std::vector<float> row = float_values(row_of(head, other));
      const double other_norm = std::sqrt(dot(row, row));
      norms += other_norm;
      if (norm * other_norm > 0) cosine = std::max(cosine, dot(own, row) / (norm * other_norm));
    }
    if (norms > 0) size = norm * static_cast<double>(others.size()) / norms;
    release_pages(head);
  }

  // <|im_end|> has a cosine of 0.9999 in SmolLM2-135M, and of 0.99 once that is tuned for chat.
  bool is_untrained() const { return cosine > 0.999 || size < 0.001; }
  bool is_indistinct() const { return cosine > 0.9 || size < 0.5; }

  double cosine = 0;  // with the most similar of the others
  double size = 1;    // its norm over their mean norm
};

// Those of the first examples. A stream cannot be looked into.
std::set<TokenId> sampled_targets(const Dataset& data) {
  constexpr int kExamplesSampled = 200;
  std::set<TokenId> targets;
  if (data.is_stream()) return targets;
  ExampleStream examples = data.examples();
  for (int i = 0; i < kExamplesSampled; ++i) {
    const std::optional<Example> example = examples.next();
    if (!example) break;
    targets.insert(example->targets.begin(), example->targets.end());
  }
  return targets;
}

class TokenStarter {
 public:
  TokenStarter(const TokenLearning& learning, const TextCodec& codec, StartingWeights& start)
      : learning_(learning),
        model_(learning.model),
        start_(start),
        tokenizer_(codec.tokenizer()),
        markers_(chat::markers_of(codec)),
        stops_(trained_stops(learning)) {
    find_new_tokens();
    for (const std::string& token : learning.recipe.add_tokens)
      learnt_.insert(tokenizer_.token_id(token).value_or(0));
    if (is_added_token(tokenizer_, markers_.closing))
      find_untrained_markers(tokenizer_.token_id(markers_.closing).value_or(0));
  }

  void apply(Reporter& reporter) {
    if (learnt_.empty()) return;
    std::vector<std::string> names;
    names.reserve(learnt_.size());
    for (const TokenId token : learnt_) names.emplace_back(tokenizer_.token(token));
    constexpr size_t kMostNamed = 8;
    if (names.size() > kMostNamed) {
      names.resize(kMostNamed);
      names.push_back(fmt::format("{} more", learnt_.size() - kMostNamed));
    }
    reporter.info(fmt::format("Learning the tokens {}{}", comma_list(names),
                              new_count_ > 0 ? fmt::format("; the tokenizer gains {}", new_count_) : ""));
    if (!start_.lora) {
      start_.row_starts = starts_;
      return;
    }
    base_ = fitted_base(model_, start_);
    const ParameterSet& set = model_.parameters();
    for (const LinearSite* site : {&set.tables.front(), &set.tables.back()}) learn_in(*site);
    describe_rows_to_peft();
  }

 private:
  // Those that the tokenizer lacked, and any for which the tables have grown.
  void find_new_tokens() {
    const int64_t had_rows = rows_before();
    if (!tokenizer_.has_new_tokens() && had_rows >= model_.config().vocabulary) return;
    const Tokenizer old = Tokenizer::load(learning_.source.text_folder);
    new_count_ = tokenizer_.size() - old.size();
    for (auto id = static_cast<TokenId>(std::min<int64_t>(old.size(), had_rows)); id < tokenizer_.size();
         ++id) {
      learnt_.insert(id);
      start_as_spelt(id, old);
    }
  }

  int64_t rows_before() const {
    const int64_t stored = model_.config().tables_as_stored().vocabulary;
    return learning_.source.adapter ? vocabulary_under(*learning_.source.adapter, stored) : stored;
  }

  void start_as_spelt(TokenId id, const Tokenizer& speller) {
    const std::string_view text = tokenizer_.token(id);
    const ByteRange whole{0, text.size()};
    const std::array<TokenId, 1> itself = {id};
    std::vector<TokenId> pieces =
        speller.encode_with_offsets(text, {.literal = {&whole, 1}, .literal_tokens = itself}).ids;
    std::erase_if(pieces, [rows = rows_before()](TokenId piece) { return piece >= rows; });
    if (!pieces.empty()) starts_[id] = std::move(pieces);
  }

  // With the added tokens and a sample of the rest, but not the stops, of which it may have begun as a copy.
  RowLikeness likeness_of(const HostTensor& head, TokenId token) const {
    constexpr int64_t kRowsSampled = 2048;
    const int64_t stride = head.shape[0] / kRowsSampled + 1;
    std::vector<TokenId> others;
    for (TokenId id = 0; id < head.shape[0]; id += static_cast<TokenId>(stride)) others.push_back(id);
    std::ranges::transform(tokenizer_.added_tokens(), std::back_inserter(others), &AddedToken::id);
    std::erase_if(others, [&](TokenId id) { return id == token || id >= head.shape[0] || is_stop(id); });
    return {cluster::fetched(head), token, others};
  }

  bool is_stop(TokenId token) const { return std::ranges::count(stops_, token) > 0; }

  void find_untrained_markers(TokenId closing) {
    const auto head = start_.base.find(model_.config().tables_as_stored().tied ? model_.token_table().name
                                                                               : model_.head().name);
    if (head == start_.base.end()) return;
    bool starts_afresh = starts_.contains(closing);
    if (!starts_afresh) {
      // A model that says it stops there is believed if it is an adapter, or would be fetched just to be
      // seen.
      const bool is_believed = is_stop(closing) && (start_.adapter || cluster::span_on_hub(head->second));
      if (is_believed || closing >= head->second.shape[0]) return;
      const RowLikeness row = likeness_of(head->second, closing);
      starts_afresh = row.is_untrained() && !is_stop(closing) && !start_.adapter;
      const bool needs_learning = is_stop(closing) ? row.is_untrained() : row.is_indistinct();
      if (!needs_learning || (!starts_afresh && !start_.lora)) return;
    }
    const std::set<TokenId> targets = sampled_targets(learning_.data);
    if (!starts_.contains(closing) && !targets.contains(closing) && !learning_.data.is_stream()) return;
    if (starts_afresh && !stops_.empty()) starts_[closing] = {static_cast<TokenId>(stops_.front())};
    for (const std::string& marker : markers_.all) {
      const TokenId id = tokenizer_.token_id(marker).value_or(0);
      const bool is_known = id != closing && (id == tokenizer_.bos_id() || is_stop(id));
      if (is_added_token(tokenizer_, marker) && !is_known && id < model_.config().vocabulary)
        learnt_.insert(id);
    }
    if (start_.lora) find_untrained_tags(head->second, targets);
  }

  // A model that never learnt to end a turn may not have learnt <think> or <tool_call> either.
  void find_untrained_tags(const HostTensor& head, const std::set<TokenId>& targets) {
    for (const AddedToken& token : tokenizer_.added_tokens()) {
      const TokenId id = token.id;
      if (!targets.contains(id) || learnt_.contains(id) || is_stop(id) || id >= head.shape[0]) continue;
      const RowLikeness row = likeness_of(head, id);
      if (row.is_indistinct()) learnt_.insert(id);
      if (row.is_untrained() && !start_.adapter) start_as_spelt(id, tokenizer_);
    }
  }

  LayerOutline outline_at(const std::string& path) const {
    const auto found = start_.outline.layers.find(path);
    return found == start_.outline.layers.end() ? LayerOutline{} : found->second;
  }

  // The embedding comes first. PEFT allows no rows under a table's own pair, nor under a tied head that has
  // DoRA or trains whole; those then do the learning.
  void learn_in(const LinearSite& site) {
    const std::string& name = site.weight->name;
    const std::string& embedding = model_.parameters().tables.front().path;
    const bool is_tied = model_.config().tables_as_stored().tied;
    if (start_.adapter && start_.adapter->saved.contains(name)) {
      start_.token_values[saved_weight_name(name)] = with_row_starts(start_.adapter->saved.at(name), starts_);
      return;
    }
    const LayerOutline own = outline_at(site.path);
    const LayerOutline of_embedding = outline_at(embedding);
    const bool has_own_rows = !own.tokens.empty() && own.shares.rows.empty();
    const bool head_takes_no_rows = outline_at(kHeadPath).has_magnitudes ||
                                    (start_.adapter && start_.adapter->saved.contains(model_.head().name));
    if (!site.is_embedding && is_tied && !of_embedding.tokens.empty() && !has_own_rows) {
      start_.outline.layers[site.path].tokens = of_embedding.tokens;
      start_.outline.layers[site.path].shares.rows = embedding;
    } else if (own.rank == 0 && !(is_tied && head_takes_no_rows)) {
      add_rows(site);
    } else if (!starts_.empty()) {
      start_.token_values[name] = with_row_starts(base_.at(name), starts_);
      if (is_tied)
        start_.token_values[model_.token_table().name] = start_.token_values[model_.head().name] =
            start_.token_values[name];
    }
  }

  void add_rows(const LinearSite& site) {
    std::vector<int32_t>& tokens = start_.outline.layers[site.path].tokens;
    std::vector<float> values;
    if (!tokens.empty()) values = float_values(start_.adapter->layers.at(site.path).rows);
    const HostTensor table = cluster::fetched(base_.at(site.weight->name));
    const std::set<int32_t> present(tokens.begin(), tokens.end());
    for (const TokenId token : learnt_) {
      if (present.contains(token)) continue;
      tokens.push_back(token);
      std::ranges::copy(mean_of_rows(table, starts_.contains(token) ? starts_.at(token) : std::vector{token}),
                        std::back_inserter(values));
    }
    start_.token_values[token_rows_name(site.path)] =
        tensor_of_floats({std::ssize(tokens), site.inputs()}, std::move(values));
  }

  void describe_rows_to_peft() {
    start_.lora->tokens.clear();
    for (const LinearSite& site : model_.parameters().tables) {
      const LayerOutline own = outline_at(site.path);
      if (!own.tokens.empty() && own.shares.rows.empty()) start_.lora->tokens[site.path] = own.tokens;
    }
  }

  const TokenLearning& learning_;
  const Model& model_;
  StartingWeights& start_;
  const Tokenizer& tokenizer_;
  chat::Markers markers_;
  std::vector<int64_t> stops_;
  NamedTensors base_;
  std::set<TokenId> learnt_;
  RowStarts starts_;
  int64_t new_count_ = 0;
};

// Those that the adapter brought, and those that new tokens changed.
void keep_frozen_tables(const Model& model, StartingWeights& start) {
  NamedTensors tables = start.token_values;
  if (start.adapter) tables.insert(start.adapter->frozen.begin(), start.adapter->frozen.end());
  // In PEFT a tied head takes the embedding's table, unless the adapter replaces that.
  const bool is_head_implied =
      model.config().tables_as_stored().tied && tables.contains(model.token_table().name);
  for (const LinearSite& site : model.parameters().tables) {
    if (!tables.contains(site.weight->name) || (!site.is_embedding && is_head_implied)) continue;
    const auto found = start.outline.layers.find(site.path);
    const LayerOutline own = found == start.outline.layers.end() ? LayerOutline{} : found->second;
    start.frozen_tables[frozen_table_name(site.path, own.rank > 0, !own.tokens.empty())] =
        tables[site.weight->name];
  }
}

}  // namespace

TextCodec codec_to_train(const Recipe& recipe, const ModelSource& source, ChatOptions chat) {
  chat.new_tokens = tokens_to_add(recipe, TextCodec::load(source.text_folder, chat), source, chat);
  return TextCodec::load(source.text_folder, chat);
}

ModelDescription describe_model_to_train(const Recipe& recipe, const ModelSource& source,
                                         const ChatOptions& chat) {
  ModelDescription description = describe_model(recipe, source, chat);
  if (!description.codec) {
    if (!recipe.add_tokens.empty()) fail_input("--add-tokens needs a tokenizer; name one with --tokenizer");
    return description;
  }
  // An adapter that was opened without its tensors has rows for all of its tokenizer.
  const bool is_unread_adapter = !source.adapter && source.reference.name != source.base.name;
  if (!tokens_to_add(recipe, *description.codec, source, chat).empty()) {
    description.codec = codec_to_train(recipe, source, chat);
  } else if (!is_unread_adapter) {
    return description;
  }
  Json config = parse_json(description.config_json, "the config");
  resize_vocabulary(std::max<int64_t>(description.codec->tokenizer().size(), description.config.vocabulary),
                    config, description.config);
  description.config_json = dump_json(config);
  return description;
}

void start_tokens(const TokenLearning& learning, StartingWeights& start, Reporter& reporter) {
  if (const std::optional<TextCodec>& codec = learning.description.codec)
    TokenStarter(learning, *codec, start).apply(reporter);
  if (start.lora) keep_frozen_tables(learning.model, start);
}

}  // namespace shoal
