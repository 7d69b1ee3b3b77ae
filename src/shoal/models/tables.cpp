#include "shoal/models/tables.h"

#include <algorithm>
#include <numeric>

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/formats/safetensors.h"
#include "shoal/models/config_spellings.h"
#include "shoal/tensor/host_matrix.h"

namespace shoal {
namespace {

constexpr const char* kHeadWeight = "lm_head.weight";

bool is_embedding_weight(const std::string& name) {
  return is_token_embedding(name.substr(0, name.rfind('.')));
}

// What an adapter does to the tokens' embedding and the head, and how much of it they share if they are tied.
struct TableChanges {
  explicit TableChanges(const Adapter& adapter) {
    bool saves_embedding = false;
    for (const auto& [name, weight] : adapter.saved)
      saves_embedding = saves_embedding || is_embedding_weight(name);
    for (const auto& [path, layer] : adapter.layers) {
      if (path != kHeadPath && !is_token_embedding(path)) continue;
      AdapterLayer& table = path == kHeadPath ? head : embedding;
      table = layer;
      table.tokens = adapter.config.tokens_of(path, path != kHeadPath);
    }
    const bool saves_head = adapter.saved.contains(kHeadWeight);
    const std::vector<int32_t> of_head = adapter.config.tokens_of(kHeadPath, false);
    share_table = adapter.config.ensures_tying && saves_embedding;
    share_pair = adapter.config.ensures_tying && is_given(embedding.a);
    share_rows = is_given(embedding.rows) && !saves_head && (of_head.empty() || of_head == embedding.tokens);
    are_alike = share_table || (!saves_embedding && !saves_head && !is_given(embedding.magnitudes) &&
                                (share_pair || (!is_given(embedding.a) && !is_given(head.a))) &&
                                (share_rows || (!is_given(embedding.rows) && !is_given(head.rows))));
  }

  AdapterLayer embedding, head;
  bool share_table, share_pair, share_rows, are_alike;
};

void change_tables(StoredTables wanted, Json& json, ModelConfig& config) {
  if (wanted.vocabulary == config.vocabulary && wanted.tied == config.tied) return;
  if (wanted.vocabulary > std::max(config.vocabulary, config.most_tokens)) {
    fail_input("a {} model with embeddings for each layer cannot grow past {} tokens; use its unused tokens",
               config.model_type, config.most_tokens);
  }
  config.stored_tables = config.tables_as_stored();
  json.erase("tie_embedding");  // LFM2's spelling, which would win
  text_config_of(json)["vocab_size"] = config.vocabulary = wanted.vocabulary;
  json["tie_word_embeddings"] = text_config_of(json)["tie_word_embeddings"] = config.tied = wanted.tied;
}

HostTensor resized_table(const HostTensor& table, int64_t rows) {
  HostTensor resized = with_row_count(table, rows);
  release_pages(table);
  std::vector<int32_t> old(std::min(rows, table.shape[0]));
  std::iota(old.begin(), old.end(), 0);
  const std::vector<float> mean = mean_of_rows(resized, old);
  for (int64_t row = table.shape[0]; row < rows; ++row) overwrite_row(resized, row, mean);
  return resized;
}

// In PEFT a tied head stays the embedding's table, whichever of the two the file holds.
void tie_adapter_tables(const Model& model, Adapter& adapter) {
  const TableChanges changes(adapter);
  const std::string& table = model.token_table().name;
  const std::string& path = model.parameters().tables.front().path;
  if (const auto head = adapter.frozen.extract(kHeadWeight)) adapter.frozen.try_emplace(table, head.mapped());
  if (!model.config().tied && adapter.frozen.contains(table))
    adapter.frozen[kHeadWeight] = adapter.frozen[table];
  if (changes.share_table) adapter.saved.erase(kHeadWeight);
  for (const auto& [name, weight] : adapter.saved) adapter.frozen.erase(name);
  if (!changes.share_pair && !changes.share_rows) return;
  const AdapterLayer& embedding = adapter.layers[path];
  AdapterLayer& head = adapter.layers[kHeadPath];
  if (changes.share_pair) {
    head.a = embedding.a;
    head.b = embedding.b;
    head.scale = adapter.config.scale_of(kHeadPath);
    head.shares.a = head.shares.b = path;
  }
  if (changes.share_rows) {
    head.rows = embedding.rows;
    head.tokens = embedding.tokens;
    head.shares.rows = path;
  }
}

// For tokens that were added since it trained.
void grow_adapter_tables(const Model& model, Adapter& adapter) {
  const int64_t before = vocabulary_under(adapter, model.config().tables_as_stored().vocabulary);
  const int64_t now = model.config().vocabulary;
  if (now <= before) return;
  for (NamedTensors* weights : {&adapter.saved, &adapter.frozen}) {
    for (auto& [name, weight] : *weights) {
      if (name == kHeadWeight || is_embedding_weight(name)) weight = resized_table(weight, now);
    }
  }
  for (auto& [path, layer] : adapter.layers) {
    if ((path != kHeadPath && !is_token_embedding(path)) || !is_given(layer.b) || layer.b.shape[0] != before)
      continue;
    if (is_given(layer.magnitudes)) {
      fail_input(
          "{} has DoRA on {}, which cannot gain tokens; merge it first, with `shoal export --format hf`",
          adapter.origin, path);
    }
    layer.b = with_row_count(layer.b, now);
  }
}

bool have_equal_values(const HostTensor& one, const HostTensor& other) {
  if (one.shape != other.shape) return false;
  for (int64_t row = 0; row < one.shape[0]; ++row) {
    if (float_values(row_of(one, row)) != float_values(row_of(other, row))) return false;
  }
  release_pages(one);
  return true;
}

}  // namespace

bool is_token_embedding(std::string_view path) {
  return has_ending(path, "embed_tokens") || has_ending(path, "wte") || has_ending(path, "embeddings");
}

int64_t vocabulary_under(const Adapter& adapter, int64_t of_base) {
  for (const NamedTensors* weights : {&adapter.saved, &adapter.frozen}) {
    for (const auto& [name, weight] : *weights) {
      if ((name == kHeadWeight || is_embedding_weight(name)) && weight.shape.size() == 2)
        return weight.shape[0];
    }
  }
  int64_t vocabulary = of_base;
  for (auto [ending, tokens] : adapter.config.tokens) {
    std::ranges::sort(tokens);
    for (const int32_t token : tokens) vocabulary += token == vocabulary ? 1 : 0;
  }
  return vocabulary;
}

void fit_config_to_adapter(const Adapter& stored, Json& json, ModelConfig& config) {
  change_tables({vocabulary_under(stored, config.vocabulary), config.tied && TableChanges(stored).are_alike},
                json, config);
}

void resize_vocabulary(int64_t tokens, Json& json, ModelConfig& config) {
  change_tables({tokens, config.tied}, json, config);
}

Shape stored_shape(const Model& model, const Parameter& parameter) {
  const StoredTables stored = model.config().tables_as_stored();
  if (&parameter != &model.token_table() && &parameter != &model.head()) return parameter.shape;
  if (&parameter != &model.token_table() && stored.tied) return {};
  return {stored.vocabulary, model.config().width};
}

NamedTensors with_fitted_tables(const Model& model, NamedTensors weights, const Adapter* canonical,
                                TensorFetcher fetch) {
  const std::string& embedding = model.token_table().name;
  for (const std::string& name : {embedding, model.head().name}) {
    if (name != embedding && model.config().tables_as_stored().tied && weights.contains(embedding))
      weights[name] = weights[embedding];
    if (canonical != nullptr && canonical->frozen.contains(name)) weights[name] = canonical->frozen.at(name);
    if (weights.contains(name) && weights[name].shape[0] != model.config().vocabulary)
      weights[name] = resized_table(fetch(weights[name]), model.config().vocabulary);
  }
  return weights;
}

void settle_adapter_tables(const Model& model, Adapter& adapter) {
  const bool is_tied = model.config().tables_as_stored().tied;
  adapter.config.ensures_tying = adapter.config.ensures_tying && is_tied;
  for (const LinearSite& table : model.parameters().tables) {
    if (std::vector<int32_t> tokens = adapter.config.tokens_of(table.path, is_token_embedding(table.path));
        !tokens.empty())
      adapter.layers[table.path].tokens = std::move(tokens);
  }
  for (const auto& [name, weight] : adapter.frozen) {
    if (name != kHeadWeight && !is_embedding_weight(name))
      fail_input("{}: {} is not a LoRA matrix, an embedding or one of modules_to_save", adapter.origin, name);
  }
  grow_adapter_tables(model, adapter);
  if (is_tied) tie_adapter_tables(model, adapter);
}

void check_shares_base(const Model& model, const NamedTensors& base, const Adapter& stored,
                       TensorFetcher fetch) {
  const auto refuse = [&](std::string_view change) {
    fail_input("{} {}, so it can be served only as the model, without --adapter", stored.origin, change);
  };
  const int64_t vocabulary = model.config().tables_as_stored().vocabulary;
  if (!stored.saved.empty()) refuse("replaces weights of its base (modules_to_save)");
  if (vocabulary_under(stored, vocabulary) != vocabulary) refuse("resizes the embedding of its base");
  for (const auto& [name, table] : stored.frozen) {
    const auto own = base.find(base.contains(name) ? name : model.token_table().name);
    if (!have_equal_values(table, fetch(own->second))) refuse(fmt::format("has its own {}", name));
  }
}

std::vector<float> mean_of_rows(const HostTensor& table, const std::vector<int32_t>& rows) {
  std::vector<double> sums(table.shape[1]);
  for (const int32_t row : rows)
    std::ranges::transform(sums, float_values(row_of(table, row)), sums.begin(), std::plus());
  std::vector<float> mean(sums.size());
  std::ranges::transform(sums, mean.begin(), [&](double sum) {
    return static_cast<float>(sum / static_cast<double>(rows.size()));
  });
  return mean;
}

}  // namespace shoal
