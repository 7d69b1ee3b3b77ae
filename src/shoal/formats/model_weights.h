// The weights in a Hugging Face model folder.
#pragma once

#include "shoal/formats/safetensors.h"

namespace shoal {

constexpr uint64_t kMaxShardBytes = 5'000'000'000;
constexpr std::string_view kWeightsFile = "model.safetensors";
constexpr std::string_view kShardIndexFile = "model.safetensors.index.json";

// Maps model.safetensors, or else the shards that model.safetensors.index.json lists. Throws InputError if
// there is neither (saying what to do about other formats), or if the index and the shards disagree.
StoredTensors read_model_weights(const Path& folder);

// The shards that an index lists, each as `read` gives it.
StoredTensors read_shards(const Path& index,
                          const std::function<StoredTensors(const std::string& shard)>& read);

// Tensor name to shard, from a model.safetensors.index.json. Each shard is a plain name ending in
// .safetensors.
std::map<std::string, std::string> read_shard_index(const Path& path);

// Writes model.safetensors into a folder that holds no weights yet, or shards and their index if the tensors
// exceed `max_shard_bytes`. Only one tensor from `source` is held at a time.
void write_model_weights(FileSystem& files, const Path& folder, std::vector<TensorSpec> specs,
                         const TensorSource& source, uint64_t max_shard_bytes = kMaxShardBytes,
                         const TensorMetadata& metadata = {});

}  // namespace shoal
