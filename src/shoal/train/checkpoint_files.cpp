#include "shoal/train/checkpoint_files.h"

#include <algorithm>
#include <cstring>

#include "shoal/base/hash.h"

namespace shoal {
namespace {

constexpr std::string_view kCheckpointIndexFile = "index.json";
constexpr std::string_view kCheckpointStateFile = "state.json";

std::string part_file_for(std::string_view tensor, int rank) {
  const size_t slash = tensor.find('/');
  const std::string_view group = tensor.substr(0, slash);
  const bool grouped = slash != std::string_view::npos && is_plain_file_name(group);
  return fmt::format("{}-{:05}.safetensors", grouped ? group : "other", rank);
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

void place_piece(const HostTensor& piece, const Shape& offsets, const Shape& whole_shape, char* whole) {
  const size_t element = size_of(piece.dtype);
  const int64_t row_length = piece.shape.empty() ? 1 : piece.shape.back();
  for (int64_t first = 0, count = element_count(piece.shape); first < count; first += row_length) {
    int64_t target = 0;
    int64_t stride = 1;
    int64_t rest = first;
    for (size_t d = whole_shape.size(); d-- > 0;) {
      target += (offsets[d] + rest % piece.shape[d]) * stride;
      rest /= piece.shape[d];
      stride *= whole_shape[d];
    }
    std::memcpy(whole + target * element, piece.bytes.data() + first * element, row_length * element);
  }
}

HostTensor read_whole_tensor(const std::string& name, const IndexedTensor& tensor, PieceReader& reader) {
  std::vector<HostTensor> pieces;
  pieces.reserve(tensor.pieces.size());
  for (const IndexedPiece& piece : tensor.pieces)
    pieces.push_back(reader.verified(name, tensor.dtype, piece));
  if (pieces.size() == 1) return pieces[0];

  const auto whole = std::make_shared<std::string>(element_count(tensor.shape) * size_of(tensor.dtype), '\0');
  for (size_t i = 0; i < pieces.size(); ++i) {
    place_piece(pieces[i], tensor.pieces[i].offsets, tensor.shape, whole->data());
    release_pages(pieces[i]);
  }
  return {tensor.dtype, tensor.shape, *whole, whole};
}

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

NamedPieces whole_pieces(const NamedTensors& tensors) {
  NamedPieces pieces;
  for (const auto& [name, tensor] : tensors)
    pieces[name] = {tensor.shape, Shape(tensor.shape.size()), tensor};
  return pieces;
}

TensorIndex write_checkpoint_part(FileSystem& files, const Path& folder, int rank,
                                  const NamedPieces& pieces) {
  std::map<std::string, std::vector<TensorSpec>> specs_by_file;
  for (const auto& [name, piece] : pieces) {
    specs_by_file[part_file_for(name, rank)].push_back({name, piece.values.dtype, piece.values.shape});
  }
  TensorIndex part;
  const auto index_and_give = [&](const TensorSpec& spec) {
    const TensorPiece& piece = pieces.at(spec.name);
    const IndexedPiece entry{part_file_for(spec.name, rank), piece.offsets, spec.shape,
                             checksum(piece.values.bytes)};
    part[spec.name] = {spec.dtype, piece.whole_shape, {entry}};
    return piece.values;
  };
  for (const auto& [file, specs] : specs_by_file)
    write_safetensors(files, folder / file, specs, index_and_give);
  return part;
}

void finish_checkpoint(FileSystem& files, const Path& folder, const Checkpoint& checkpoint,
                       const std::vector<TensorIndex>& parts) {
  const CheckpointIndex index{checkpoint.step, checkpoint.valid_loss, checksum(checkpoint.state),
                              merge_parts(parts)};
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
  Checkpoint checkpoint{index.step, index.valid_loss, read_verified_state(folder, index)};
  PieceReader reader(folder);
  for (const auto& [name, tensor] : index.tensors) {
    if (name.starts_with(prefix)) checkpoint.tensors[name] = read_whole_tensor(name, tensor, reader);
  }
  return checkpoint;
}

}  // namespace shoal
