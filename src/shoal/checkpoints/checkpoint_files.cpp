#include "shoal/checkpoints/checkpoint_files.h"

#include <map>

#include "shoal/base/hash.h"

namespace shoal {
namespace {

constexpr std::string_view kCheckpointIndexFile = "index.json";
constexpr std::string_view kCheckpointStateFile = "state.json";

std::string part_file_for(std::string_view tensor, int rank, size_t piece) {
  const size_t slash = tensor.find('/');
  const std::string_view group = tensor.substr(0, slash);
  const bool grouped = slash != std::string_view::npos && is_plain_file_name(group);
  return fmt::format("{}-{:05}{}.safetensors", grouped ? group : "other", rank,
                     piece == 0 ? "" : fmt::format("-{}", piece));
}

// Opens each of a checkpoint's files when it is first needed.
class PieceReader {
 public:
  explicit PieceReader(Path folder) : folder_(std::move(folder)) {}

  HostTensor verified(const std::string& name, DType dtype, const IndexedPiece& piece) {
    const std::string path = folder_ / piece.file;
    if (!files_.contains(piece.file)) files_[piece.file] = read_safetensors(path).tensors;
    const NamedTensors& tensors = files_[piece.file];
    const auto found = tensors.find(name);
    if (found == tensors.end() || found->second.dtype != dtype || found->second.shape != piece.shape) {
      fail_input("{} lacks '{}' as {} {}", path, name, name_of(dtype), to_string(piece.shape));
    }
    if (checksum(found->second.bytes) != piece.checksum)
      fail_input("{}: '{}' fails its checksum", path, name);
    release_pages(found->second);
    return found->second;
  }

 private:
  Path folder_;
  std::map<std::string, NamedTensors> files_;
};

std::string read_verified_state(const Path& folder, const CheckpointIndex& index) {
  const Path path = folder / kCheckpointStateFile;
  std::string state = read_file(path);
  if (checksum(state) != index.state_checksum) fail_input("{} fails its checksum", path.string());
  return state;
}

TensorIndex merge_parts(const std::vector<TensorIndex>& parts) {
  TensorIndex merged;
  for (const TensorIndex& part : parts) {
    for (const auto& [name, tensor] : part) {
      IndexedTensor& whole =
          merged.try_emplace(name, IndexedTensor{tensor.dtype, tensor.shape}).first->second;
      if (whole.dtype != tensor.dtype || whole.shape != tensor.shape) {
        fail("cannot save '{}': the ranks disagree on its dtype or shape", name);
      }
      whole.pieces.insert(whole.pieces.end(), tensor.pieces.begin(), tensor.pieces.end());
    }
  }
  for (const auto& [name, tensor] : merged) {
    if (!pieces_tile(tensor)) fail("cannot save '{}': its pieces do not cover it exactly once", name);
  }
  return merged;
}

}  // namespace

TensorIndex outline_of(const NamedPieces& pieces) {
  TensorIndex outline;
  for (const auto& [name, parts] : pieces) {
    IndexedTensor& tensor = outline[name] = {parts.front().values.dtype, parts.front().whole_shape};
    for (const TensorPiece& piece : parts)
      tensor.pieces.push_back({.offsets = piece.offsets, .shape = piece.values.shape});
  }
  return outline;
}

TensorIndex write_checkpoint_part(FileSystem& files, const Path& folder, int rank,
                                  const NamedPieces& pieces) {
  return write_checkpoint_part(
      files, folder, rank, outline_of(pieces),
      [&](const std::string& name, size_t piece) { return pieces.at(name)[piece].values; });
}

TensorIndex write_checkpoint_part(FileSystem& files, const Path& folder, int rank, TensorIndex outline,
                                  const PieceSource& source) {
  std::map<std::pair<std::string, size_t>, std::vector<TensorSpec>> specs_by_file;
  for (auto& [name, tensor] : outline) {
    for (size_t piece = 0; piece < tensor.pieces.size(); ++piece) {
      IndexedPiece& entry = tensor.pieces[piece];
      entry.file = part_file_for(name, rank, piece);
      specs_by_file[{entry.file, piece}].push_back({name, tensor.dtype, entry.shape});
    }
  }
  for (const auto& [file, specs] : specs_by_file) {
    write_safetensors(files, folder / file.first, specs, [&, piece = file.second](const TensorSpec& spec) {
      HostTensor values = source(spec.name, piece);
      outline.at(spec.name).pieces[piece].checksum = checksum(values.bytes);
      return values;
    });
  }
  return outline;
}

void finish_checkpoint(FileSystem& files, const Path& folder, const Checkpoint& checkpoint,
                       const std::vector<TensorIndex>& parts) {
  const CheckpointIndex index{checkpoint.step, checkpoint.valid_loss, checksum(checkpoint.state),
                              merge_parts(parts), checkpoint.valid_score};
  write_atomically(files, folder / kCheckpointStateFile, checkpoint.state);
  write_atomically(files, folder / kCheckpointIndexFile, format_checkpoint_index(index));
}

CheckpointIndex read_checkpoint_index(const Path& folder) {
  const std::string path = folder / kCheckpointIndexFile;
  CheckpointIndex index = parse_checkpoint_index(read_file(path), path);
  const std::string name = folder.filename();
  if (name.starts_with("step_") && name != checkpoint_name(index.step)) {
    fail_input("{} belongs to step {}", path, index.step);
  }
  return index;
}

void verify_checkpoint(const Path& folder) {
  const CheckpointIndex index = read_checkpoint_index(folder);
  read_verified_state(folder, index);
  PieceReader reader(folder);
  for (const auto& [name, tensor] : index.tensors) {
    for (const IndexedPiece& piece : tensor.pieces) reader.verified(name, tensor.dtype, piece);
  }
}

Checkpoint read_checkpoint(const Path& folder, std::string_view prefix) {
  const CheckpointIndex index = read_checkpoint_index(folder);
  Checkpoint checkpoint{
      index.step, index.valid_loss, read_verified_state(folder, index), {}, index.valid_score};
  PieceReader reader(folder);
  for (const auto& [name, tensor] : index.tensors) {
    if (!name.starts_with(prefix)) continue;
    for (const IndexedPiece& piece : tensor.pieces)
      checkpoint.tensors[name].push_back(
          {tensor.shape, piece.offsets, reader.verified(name, tensor.dtype, piece)});
  }
  return checkpoint;
}

}  // namespace shoal
