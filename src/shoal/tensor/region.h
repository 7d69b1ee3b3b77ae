// Parts of tensors.
#pragma once

#include <span>
#include <vector>

#include "shoal/tensor/host_tensor.h"

namespace shoal {

struct Range {
  int64_t first = 0;
  int64_t count = 0;

  int64_t end() const { return first + count; }
  bool operator==(const Range&) const = default;
};

// Pieces are ceil(size / parts) long, the last ones short or empty.
Range piece_of(int64_t size, int64_t parts, int64_t index);

// Pieces that differ by one at most, for work that is to be shared evenly.
Range even_share(int64_t size, int64_t parts, int64_t index);

// For each dimension, the rising runs of indices that are taken, which then lie end to end. There is nearly
// always one run; a rank's heads of GPT-2's joined queries, keys and values make three.
using Region = std::vector<std::vector<Range>>;

Region whole_region(const Shape& shape);
Shape shape_of(const Region& region);

// What `part`, counted along the runs as they lie end to end, covers of them.
std::vector<Range> part_of_runs(const std::vector<Range>& runs, Range part);

// Where a tensor lies in a whole of one or two dimensions, so that its elements draw the whole's random
// numbers. By default it is the whole.
struct PartOf {
  Shape whole;
  Region region;

  // The indices in the whole of the tensor's elements from `first` on, as far as they are consecutive, and
  // `most` at most.
  Range indices_from(int64_t first, int64_t most) const;
};

// A block of a tensor.
struct TensorPiece {
  Shape whole_shape;
  Shape offsets;  // of its first element, in each dimension of the whole
  HostTensor values;
};

using NamedPieces = std::map<std::string, std::vector<TensorPiece>>;

// Each tensor as a single piece.
NamedPieces whole_pieces(const NamedTensors& tensors);

// The blocks of the whole that a region's values are.
std::vector<TensorPiece> pieces_of_region(const Shape& whole_shape, const Region& region,
                                          const HostTensor& values);

// A region's values, from pieces that cover it. Only the bytes inside it are read, and they are not copied if
// they lie together. Blocks that it would cut are given in the type_cut_at that place.
HostTensor read_region(std::span<const TensorPiece> pieces, const Region& region);
HostTensor read_region(const HostTensor& whole, const Region& region);

}  // namespace shoal
