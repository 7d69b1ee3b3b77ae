#include "shoal/checkpoints/checkpoint_index.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "shoal/base/hash.h"
#include "shoal/base/json.h"

namespace shoal {
namespace {

constexpr std::string_view kStepPrefix = "step_";

std::string index_seal(std::string_view body) {
  return fmt::format("{{\"checksum\": \"{:016x}\",\n", checksum(body));
}

std::string format_indexed_tensor(const std::string& name, const IndexedTensor& tensor) {
  std::vector<std::string> pieces;
  pieces.reserve(tensor.pieces.size());
  for (const IndexedPiece& piece : tensor.pieces) {
    pieces.push_back(fmt::format(R"({{"file": {}, "offsets": {}, "shape": {}, "checksum": "{:016x}"}})",
                                 quote_json(piece.file), to_string(piece.offsets), to_string(piece.shape),
                                 piece.checksum));
  }
  return fmt::format(R"(  {{"name": {}, "dtype": "{}", "shape": {}, "pieces": [{}]}})", quote_json(name),
                     name_of(tensor.dtype), to_string(tensor.shape), fmt::join(pieces, ", "));
}

// A malformed checksum reads as some number, which then fails to match.
uint64_t parse_checksum(const std::string& hex) {
  uint64_t value = 0;
  std::from_chars(hex.data(), hex.data() + hex.size(), value, 16);
  return value;
}

DType parse_indexed_dtype(const std::string& name, std::string_view where) {
  for (const DType dtype : {DType::f32, DType::bf16, DType::f16, DType::i32}) {
    if (name_of(dtype) == name) return dtype;
  }
  fail_input("{}: unknown dtype '{}'", where, name);
}

IndexedTensor parse_indexed_tensor(const Json& entry, std::string_view where) {
  IndexedTensor tensor{parse_indexed_dtype(entry.at("dtype"), where), entry.at("shape").get<Shape>()};
  for (const Json& piece : entry.at("pieces")) {
    tensor.pieces.push_back({piece.at("file"), piece.at("offsets").get<Shape>(),
                             piece.at("shape").get<Shape>(), parse_checksum(piece.at("checksum"))});
    if (!is_plain_file_name(tensor.pieces.back().file))
      fail_input("{} names a file outside its folder", where);
  }
  if (!pieces_tile(tensor)) fail_input("{}: the pieces of {} do not fit", where, dump_json(entry.at("name")));
  return tensor;
}

bool is_possible_shape(const Shape& shape) {
  int64_t bytes = sizeof(float);
  return std::ranges::all_of(shape, [&](int64_t size) {
    return size == 0 || (size > 0 && !__builtin_mul_overflow(bytes, size, &bytes));
  });
}

bool piece_lies_within(const IndexedPiece& piece, const Shape& whole) {
  if (piece.offsets.size() != whole.size() || piece.shape.size() != whole.size()) return false;
  for (size_t d = 0; d < whole.size(); ++d) {
    if (piece.offsets[d] < 0 || piece.shape[d] < 0 || piece.shape[d] > whole[d] - piece.offsets[d])
      return false;
  }
  return true;
}

bool pieces_overlap(const IndexedPiece& a, const IndexedPiece& b) {
  for (size_t d = 0; d < a.shape.size(); ++d) {
    const int64_t end = std::min(a.offsets[d] + a.shape[d], b.offsets[d] + b.shape[d]);
    if (end <= std::max(a.offsets[d], b.offsets[d])) return false;
  }
  return true;
}

}  // namespace

std::string checkpoint_name(int64_t step) { return fmt::format("{}{:08}", kStepPrefix, step); }

std::optional<int64_t> step_named(std::string_view name) {
  if (!name.starts_with(kStepPrefix)) return std::nullopt;
  int64_t step = 0;
  std::from_chars(name.data() + kStepPrefix.size(), name.data() + name.size(), step);
  return step >= 0 && name == checkpoint_name(step) ? std::optional(step) : std::nullopt;
}

bool pieces_tile(const IndexedTensor& tensor) {
  if (!is_possible_shape(tensor.shape)) return false;
  int64_t covered = 0;
  for (auto piece = tensor.pieces.begin(); piece != tensor.pieces.end(); ++piece) {
    const auto overlaps = [&](const IndexedPiece& earlier) { return pieces_overlap(*piece, earlier); };
    if (!piece_lies_within(*piece, tensor.shape) || std::any_of(tensor.pieces.begin(), piece, overlaps)) {
      return false;
    }
    covered += element_count(piece->shape);
  }
  return covered == element_count(tensor.shape);
}

std::optional<Standing> standing_of(std::optional<double> valid_loss, std::optional<double> valid_score) {
  if (!valid_loss || !std::isfinite(*valid_loss)) return std::nullopt;
  return Standing{-valid_score.value_or(-1), *valid_loss};
}

std::string format_checkpoint_index(const CheckpointIndex& index) {
  std::vector<std::string> tensors;
  tensors.reserve(index.tensors.size());
  for (const auto& [name, tensor] : index.tensors) tensors.push_back(format_indexed_tensor(name, tensor));
  const bool scored = index.valid_loss && std::isfinite(*index.valid_loss);
  const std::string body = fmt::format(
      " \"format_version\": {},\n \"step\": {},\n \"valid_loss\": {},\n{} \"state_checksum\": \"{:016x}\",\n"
      " \"tensors\": [\n{}\n ]}}\n",
      kCheckpointFormatVersion, index.step, scored ? fmt::to_string(*index.valid_loss) : "null",
      index.valid_score ? fmt::format(" \"valid_score\": {},\n", *index.valid_score) : "",
      index.state_checksum, fmt::join(tensors, ",\n"));
  return index_seal(body) + body;
}

CheckpointIndex parse_checkpoint_index(std::string_view text, std::string_view where) {
  // Checked before the version, so that a flipped bit there counts as damage.
  const size_t body = text.find('\n') + 1;
  if (text.substr(0, body) != index_seal(text.substr(body))) fail_input("{} fails its checksum", where);
  const Json json = parse_json(text, where);
  try {
    if (const int64_t version = json.at("format_version"); version > kCheckpointFormatVersion) {
      throw NewerCheckpointFormat(
          fmt::format("{} has format version {}, and this shoal reads up to {}; upgrade shoal", where,
                      version, kCheckpointFormatVersion));
    }
    CheckpointIndex index{.step = json.at("step"),
                          .state_checksum = parse_checksum(json.at("state_checksum"))};
    if (const Json& loss = json.at("valid_loss"); !loss.is_null()) index.valid_loss = loss.get<double>();
    if (json.contains("valid_score")) index.valid_score = json["valid_score"].get<double>();
    for (const Json& entry : json.at("tensors")) {
      index.tensors[entry.at("name").get<std::string>()] = parse_indexed_tensor(entry, where);
    }
    return index;
  } catch (const Json::exception&) {
    fail_input("{} is not a checkpoint index: a field is missing or of the wrong type", where);
  }
}

}  // namespace shoal
