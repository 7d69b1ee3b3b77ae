#include "shoal/formats/model_weights.h"

#include <simdjson.h>

#include <algorithm>
#include <set>

#include "shoal/base/error.h"
#include "shoal/base/json_fwd.h"

namespace shoal {
namespace {

[[noreturn]] void fail_without_weights(const Path& folder) {
  const std::vector<std::string> names = list_folder(folder);
  const auto has = [&](std::string_view prefix, std::string_view suffix) {
    return std::ranges::any_of(
        names, [&](const std::string& name) { return name.starts_with(prefix) && name.ends_with(suffix); });
  };
  if (has("model-", ".safetensors")) {
    fail_input("{} has shards but no {}; copy it from where the shards came from", folder.string(),
               kShardIndexFile);
  }
  if (has("pytorch_model", ".bin")) {
    fail_input(
        "{} has only pickled weights (pytorch_model.bin), which shoal does not read; convert them with "
        "transformers: AutoModelForCausalLM.from_pretrained(FOLDER).save_pretrained(NEW_FOLDER)",
        folder.string());
  }
  if (has("", ".gguf")) {
    const auto file =
        std::ranges::find_if(names, [](const std::string& name) { return name.ends_with(".gguf"); });
    fail_input("{} has only GGUF weights; name the file, such as {}", folder.string(),
               (folder / *file).string());
  }
  fail_input("{} has no weights: expected {} or {}", folder.string(), kWeightsFile, kShardIndexFile);
}

std::vector<std::vector<TensorSpec>> split_into_shards(std::vector<TensorSpec> specs, uint64_t max_bytes) {
  std::ranges::sort(specs, {}, &TensorSpec::name);
  std::vector<std::vector<TensorSpec>> shards(1);
  uint64_t bytes = 0;
  for (TensorSpec& spec : specs) {
    if (bytes > 0 && bytes + spec.byte_size() > max_bytes) {
      shards.emplace_back();
      bytes = 0;
    }
    bytes += spec.byte_size();
    shards.back().push_back(std::move(spec));
  }
  return shards;
}

}  // namespace

std::map<std::string, std::string> read_shard_index(const Path& path) {
  const std::string text = read_file(path);
  simdjson::dom::parser parser;
  simdjson::dom::object weight_map;
  if (parser.parse(text)["weight_map"].get(weight_map) != simdjson::SUCCESS || weight_map.size() == 0) {
    fail_input("{}: expected JSON with a weight_map from tensors to files", path.string());
  }
  std::map<std::string, std::string> shard_of;
  for (const auto [name, value] : weight_map) {
    std::string_view shard;
    if (value.get(shard) != simdjson::SUCCESS || !is_plain_file_name(shard) ||
        !shard.ends_with(".safetensors")) {
      fail_input("{}: '{:.200}' must map to a .safetensors file in the same folder", path.string(), name);
    }
    shard_of.emplace(name, shard);
  }
  return shard_of;
}

StoredTensors read_shards(const Path& index,
                          const std::function<StoredTensors(const std::string& shard)>& read) {
  const std::string index_path = index;
  const auto shard_of = read_shard_index(index_path);
  std::set<std::string> shards;
  for (const auto& [name, shard] : shard_of) shards.insert(shard);

  StoredTensors all;
  for (const std::string& shard : shards) {
    StoredTensors part = read(shard);
    const auto check_listed = [&](const std::string& name) {
      const auto listed = shard_of.find(name);
      if (listed == shard_of.end() || listed->second != shard) {
        fail_input("{} does not list '{}' under {}, which holds it; are the files from one model?",
                   index_path, name, shard);
      }
    };
    for (const auto& [name, tensor] : part.tensors) check_listed(name);
    for (const auto& [name, dtype] : part.unsupported) check_listed(name);
    all.tensors.merge(part.tensors);
    all.unsupported.merge(part.unsupported);
    all.octets.merge(part.octets);
    all.metadata.merge(part.metadata);
  }
  for (const auto& [name, shard] : shard_of) {
    if (!all.tensors.contains(name) && !all.unsupported.contains(name)) {
      fail_input("{} lists '{}' under {}, which lacks it; are the files from one model?", index_path, name,
                 shard);
    }
  }
  return all;
}

StoredTensors read_model_weights(const Path& folder) {
  if (path_exists(folder / kWeightsFile)) return read_safetensors(folder / kWeightsFile);
  if (path_exists(folder / kShardIndexFile))
    return read_shards(folder / kShardIndexFile,
                       [&](const std::string& shard) { return read_safetensors(folder / shard); });
  fail_without_weights(folder);
}

void write_model_weights(FileSystem& files, const Path& folder, std::vector<TensorSpec> specs,
                         const TensorSource& source, uint64_t max_shard_bytes,
                         const TensorMetadata& metadata) {
  const auto shards = split_into_shards(std::move(specs), max_shard_bytes);
  if (shards.size() == 1) {
    write_safetensors(files, folder / kWeightsFile, shards[0], source, metadata);
    return;
  }
  std::string weight_map;
  uint64_t total_size = 0;
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::string shard = fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, shards.size());
    write_safetensors(files, folder / shard, shards[i], source, metadata);
    for (const TensorSpec& spec : shards[i]) {
      weight_map +=
          fmt::format("{}\n    {}: \"{}\"", weight_map.empty() ? "" : ",", quote_json(spec.name), shard);
      total_size += spec.byte_size();
    }
  }
  write_atomically(
      files, folder / kShardIndexFile,
      fmt::format("{{\n  \"metadata\": {{\"total_size\": {}}},\n  \"weight_map\": {{{}\n  }}\n}}\n",
                  total_size, weight_map));
}

}  // namespace shoal
