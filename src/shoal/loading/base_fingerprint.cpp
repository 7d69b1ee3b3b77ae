#include "shoal/loading/base_fingerprint.h"

#include <fmt/format.h>

#include <set>

#include "shoal/base/hash.h"
#include "shoal/base/json.h"
#include "shoal/base/watched_file.h"
#include "shoal/base/wording.h"
#include "shoal/loading/hub_tensors.h"
#include "shoal/models/weights.h"

namespace shoal {
namespace {

// As text, since not every reader of JSON keeps 64 bits.
std::string digest_text(uint64_t value) { return fmt::format("{:016x}", value); }

ModelConfig base_config(const ModelSource& source) {
  return parse_model_config(read_json_object(source.config_file), source.config_file.string());
}

// What the config means, however it is spelt. Sizes are left to the weights' shapes.
Json config_facts(const ModelConfig& config) {
  Json facts = {{"model type", config.model_type},
                {"layers", config.layers.size()},
                {"positions", config.context},
                {"tied embeddings", config.tied}};
  const Model model(config);
  for (const auto& [name, sum] : model.parameters().constants) facts[name] = digest_text(sum);
  return facts;
}

// Under the model's names, so that saving the same weights in other shards or spellings changes nothing.
NamedTensors base_tensors(const ModelSource& source) {
  return canonical_weights(Model(base_config(source)), source.weights, source.weights_origin);
}

std::string weights_digest(const ModelSource& source) {
  constexpr size_t kStride = 1 << 20;
  std::set<const char*> seen;
  uint64_t sum = 0;
  for (const auto& [name, tensor] : base_tensors(source)) {
    sum = checksum(fmt::format("{} {} {}", name, name_of(tensor.dtype), fmt::join(tensor.shape, ",")), sum);
    for (const HostTensor& stored : stored_parts(tensor)) {
      // Tensors that are derived may share what they are made from.
      if (tensor.derivation && !seen.insert(stored.bytes.data()).second) continue;
      for (size_t offset = 0; offset < stored.bytes.size(); offset += kStride) {
        const HostTensor part{.bytes = stored.bytes.substr(offset, kStride), .owner = stored.owner};
        sum = checksum(part.bytes, sum);
        release_pages(part);
      }
    }
  }
  return digest_text(sum);
}

std::string files_digest(const ModelSource& source) {
  std::set<uint64_t> stamps;
  for (const auto& [name, tensor] : source.weights.tensors) {
    if (const WatchedFile* file = WatchedFile::behind(stored_parts(tensor).front().owner))
      stamps.insert(file->stamp());
  }
  return digest_text(checksum(fmt::to_string(fmt::join(stamps, ","))));
}

// A run of format 1 has only a checksum of each tensor's first bytes, or of the base's commit.
bool differs_from_inputs(const RunPaths& run, const ModelSource& source) {
  if (!is_run_folder(run.root) || !path_exists(run.inputs())) return false;
  const Json recorded = read_json_object(run.inputs()).value("frozen_weights", Json());
  if (recorded.is_null() || recorded == digest_text(checksum(source.base.pinned()))) return false;
  uint64_t sum = 0;
  for (const auto& [name, tensor] : base_tensors(source))
    sum = checksum(tensor.bytes.substr(0, 256), checksum(name, sum));
  return recorded != digest_text(sum);
}

}  // namespace

std::string base_fingerprint(const ModelSource& source) {
  Json record = {{"config", config_facts(base_config(source))}};
  // Weights that stay on the Hub are pinned by the commit in the adapter's config.
  if (!cluster::has_tensors_on_hub(source.weights.tensors)) {
    record["weights"] = weights_digest(source);
    record["files"] = files_digest(source);
  }
  return dump_json(record, 2) + "\n";
}

std::string base_difference(const Path& folder, const ModelSource& source) {
  constexpr const char* kOtherWeights = "its weights differ";
  const bool has_bytes = !cluster::has_tensors_on_hub(source.weights.tensors);
  if (!path_exists(folder / kBaseFingerprintFile)) {
    const bool is_of_run = folder.filename() == "model" || folder.filename() == "model_files";
    return has_bytes && is_of_run && differs_from_inputs({folder.parent_path()}, source) ? kOtherWeights : "";
  }
  const Json record = read_json_object(folder / kBaseFingerprintFile);
  const Json before = record.value("config", Json::object());
  const Json now = config_facts(base_config(source));
  std::vector<std::string> edited;
  for (const auto& [fact, value] : now.items()) {
    if (before.contains(fact) && before.at(fact) != value) edited.push_back(fact);
  }
  if (!edited.empty()) return "its config differs in " + comma_list(edited);
  if (!has_bytes || !record.contains("weights") || record.value("files", Json()) == files_digest(source))
    return "";
  return record.at("weights") == weights_digest(source) ? "" : kOtherWeights;
}

void check_base(const Path& folder, const ModelSource& source) {
  const std::string difference = base_difference(folder, source);
  if (difference.empty()) return;
  const std::string base = source.base.name.empty() ? source.weights_origin : source.base.pinned();
  fail_input(
      "the base model {0} is not the one that {1} was trained on: {2}.\n"
      "Give --base a copy of that one, or add --base {0} to use this one all the same.",
      base, folder.string(), difference);
}

void check_base(const ModelSource& source) {
  if (!source.adapter) return;
  const Path origin = source.adapter->origin;
  check_base(std::filesystem::is_directory(origin) ? origin : origin.parent_path(), source);
}

}  // namespace shoal
