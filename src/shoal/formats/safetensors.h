// Reading and writing safetensors files.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "shoal/base/files.h"
#include "shoal/tensor/region.h"

namespace shoal {

using TensorMetadata = std::map<std::string, std::string>;

struct StoredTensors {
  NamedTensors tensors;
  // Name to dtype ("BOOL", "I64") of tensors that DType cannot describe. Most are mask buffers that no model
  // reads; a caller that needs one should refuse it by name.
  std::map<std::string, std::string> unsupported;
  NamedTensors octets;  // those of them with elements of one byte, as u8
  TensorMetadata metadata;
  bool has_gguf_names = false;  // and layouts

  void set_owner(const std::shared_ptr<const void>& owner);
};

// Maps the file and copies nothing: each tensor keeps the mapping alive. Throws InputError, naming the file,
// unless the header is well formed and its tensors cover the rest of the file exactly once.
StoredTensors read_safetensors(const Path& path);

// The same for bytes in memory, which must outlive the tensors. Messages start with `where`.
StoredTensors parse_safetensors(std::string_view bytes, std::string_view where);

// Gives back the resident pages of a tensor from read_safetensors, or of those it is derived from; it stays
// readable. Others are left alone.
void release_pages(const HostTensor& tensor);

// As read_region, giving back the pages of the pieces that it copied from.
HostTensor read_mapped_region(std::span<const TensorPiece> pieces, const Region& region);

// Where a tensor from read_safetensors lies, so that another process can find it in map_bytes of that file.
struct FilePlace {
  Path file;
  uint64_t offset = 0;
};
std::optional<FilePlace> place_in_file(const HostTensor& tensor);
// Only `bytes` and `owner` are set.
HostTensor map_bytes(const Path& path);

struct TensorSpec {
  std::string name;
  DType dtype = DType::f32;
  Shape shape;

  uint64_t byte_size() const { return byte_size_of(dtype, shape); }
};

std::vector<TensorSpec> specs_of(const NamedTensors& tensors);

// Called once for each tensor, in the file's order. The result is dropped before the next call, and is
// converted if its floating type is not the spec's.
using TensorSource = std::function<HostTensor(const TensorSpec&)>;

// Writes and syncs a file whose bytes do not depend on the order of `specs`. Every tensor is aligned to its
// element size, and the metadata gains `format: pt`, which transformers asks for. Not atomic.
void write_safetensors(FileSystem& files, const Path& path, std::vector<TensorSpec> specs,
                       const TensorSource& source, const TensorMetadata& metadata = {});

}  // namespace shoal
