#include "shoal/tensor/region.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <optional>

#include "shoal/tensor/host_matrix.h"

namespace shoal {
namespace {

// A block that a region and a piece have in common.
struct Overlap {
  Shape in_region, in_piece, shape;
};

std::vector<Overlap> overlaps(const Region& region, const Shape& offsets, const Shape& shape) {
  std::vector<Overlap> found(1);
  for (size_t d = 0; d < region.size(); ++d) {
    std::vector<Overlap> longer;
    int64_t before = 0;
    for (const Range& run : region[d]) {
      const int64_t first = std::max(run.first, offsets[d]);
      const int64_t count = std::min(run.end(), offsets[d] + shape[d]) - first;
      for (size_t i = 0; count > 0 && i < found.size(); ++i) {
        Overlap& overlap = longer.emplace_back(found[i]);
        overlap.in_region.push_back(before + first - run.first);
        overlap.in_piece.push_back(first - offsets[d]);
        overlap.shape.push_back(count);
      }
      before += run.count;
    }
    found = std::move(longer);
  }
  return found;
}

// Where, in a tensor of `shape`, a block at `offsets` has its element number `index`.
int64_t place_in(const Shape& shape, const Shape& offsets, const Shape& block, int64_t index) {
  int64_t place = 0;
  int64_t stride = 1;
  for (size_t d = shape.size(); d-- > 0;) {
    place += (offsets[d] + index % block[d]) * stride;
    index /= block[d];
    stride *= shape[d];
  }
  return place;
}

std::optional<HostTensor> without_copying(const HostTensor& piece, const Overlap& overlap) {
  const int64_t count = element_count(overlap.shape);
  const int64_t first = place_in(piece.shape, overlap.in_piece, overlap.shape, 0);
  if (place_in(piece.shape, overlap.in_piece, overlap.shape, count - 1) != first + count - 1) return {};
  const size_t element = size_of(piece.dtype);
  return HostTensor{piece.dtype, overlap.shape, piece.bytes.substr(first * element, count * element),
                    piece.owner};
}

// With each block as so many bytes, so that whole ones are cut out like any elements.
HostTensor region_of_blocks(const HostTensor& whole, Region region) {
  const BlockFormat& format = block_format(whole.dtype);
  const Shape shape = shape_of(region);
  int64_t multiple = format.size;
  for (const Range& run : region.back()) multiple = std::gcd(multiple, std::gcd(run.first, run.count));
  if (multiple < format.size) return read_region(in_type_cut_at(whole, multiple), region);
  HostTensor plain{DType::u8, whole.shape, whole.bytes, whole.owner};
  plain.shape.back() = plain.shape.back() / format.size * format.bytes;
  for (Range& run : region.back())
    run = {run.first / format.size * format.bytes, run.count / format.size * format.bytes};
  const HostTensor part = read_region(plain, region);
  return {whole.dtype, shape, part.bytes, part.owner};
}

}  // namespace

Range piece_of(int64_t size, int64_t parts, int64_t index) {
  const int64_t length = (size + parts - 1) / parts;
  const int64_t first = std::min(size, index * length);
  return {first, std::min(length, size - first)};
}

Range even_share(int64_t size, int64_t parts, int64_t index) {
  return {index * (size / parts) + std::min(index, size % parts),
          size / parts + (index < size % parts ? 1 : 0)};
}

Range PartOf::indices_from(int64_t first, int64_t most) const {
  if (region.empty()) return {first, most};
  const int64_t width = shape_of(region).back();
  const int64_t row = region.size() > 1 ? part_of_runs(region[0], {first / width, 1}).front().first : 0;
  const Range columns = part_of_runs(region.back(), {first % width, most}).front();
  return {row * whole.back() + columns.first, columns.count};
}

Region whole_region(const Shape& shape) {
  Region region;
  for (const int64_t size : shape) region.push_back({{0, size}});
  return region;
}

Shape shape_of(const Region& region) {
  Shape shape(region.size());
  for (size_t d = 0; d < region.size(); ++d) {
    for (const Range& run : region[d]) shape[d] += run.count;
  }
  return shape;
}

std::vector<Range> part_of_runs(const std::vector<Range>& runs, Range part) {
  std::vector<Range> covered;
  int64_t before = 0;
  for (const Range& run : runs) {
    const int64_t first = std::max(part.first, before);
    const int64_t end = std::min(part.end(), before + run.count);
    if (end > first) covered.push_back({run.first + first - before, end - first});
    before += run.count;
  }
  return covered;
}

NamedPieces whole_pieces(const NamedTensors& tensors) {
  NamedPieces pieces;
  for (const auto& [name, tensor] : tensors)
    pieces[name] = {{tensor.shape, Shape(tensor.shape.size()), tensor}};
  return pieces;
}

std::vector<TensorPiece> pieces_of_region(const Shape& whole_shape, const Region& region,
                                          const HostTensor& values) {
  std::vector<TensorPiece> pieces;
  for (const Overlap& block : overlaps(region, Shape(whole_shape.size()), whole_shape)) {
    Region within;
    for (size_t d = 0; d < region.size(); ++d) within.push_back({{block.in_region[d], block.shape[d]}});
    pieces.push_back({whole_shape, block.in_piece, read_region(values, within)});
  }
  return pieces;
}

HostTensor read_region(std::span<const TensorPiece> pieces, const Region& region) {
  const Shape shape = shape_of(region);
  const DType dtype = pieces.front().values.dtype;
  if (has_blocks(dtype)) return region_of_blocks(pieces.front().values, region);
  const size_t element = size_of(dtype);
  const auto bytes = std::make_shared<std::string>();
  for (const TensorPiece& piece : pieces) {
    const HostTensor& values = piece.values;
    if (values.bytes.empty()) continue;  // a plan's tensors have only shapes
    for (const Overlap& overlap : overlaps(region, piece.offsets, values.shape)) {
      if (auto view = overlap.shape == shape ? without_copying(values, overlap) : std::nullopt) return *view;
      bytes->resize(element_count(shape) * element);
      const int64_t row = overlap.shape.back();
      for (int64_t index = 0, count = element_count(overlap.shape); index < count; index += row) {
        std::memcpy(
            bytes->data() + place_in(shape, overlap.in_region, overlap.shape, index) * element,
            values.bytes.data() + place_in(values.shape, overlap.in_piece, overlap.shape, index) * element,
            row * element);
      }
    }
  }
  return {dtype, shape, *bytes, bytes};
}

HostTensor read_region(const HostTensor& whole, const Region& region) {
  const TensorPiece piece{whole.shape, Shape(whole.shape.size()), computed(whole)};
  return read_region({&piece, 1}, region);
}

}  // namespace shoal
