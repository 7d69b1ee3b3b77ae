// index.json: what a checkpoint holds, and which piece of each tensor is in which file.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "shoal/base/error.h"
#include "shoal/tensor/dtype.h"
#include "shoal/tensor/shape.h"

namespace shoal {

constexpr int kCheckpointFormatVersion = 1;

// "step_00000100", and back.
std::string checkpoint_name(int64_t step);
std::optional<int64_t> step_named(std::string_view name);

// A block of a tensor, stored in `file` under the tensor's name.
struct IndexedPiece {
  std::string file;
  Shape offsets;  // of its first element, in each dimension of the whole
  Shape shape;
  uint64_t checksum = 0;
};

struct IndexedTensor {
  DType dtype = DType::f32;
  Shape shape;
  std::vector<IndexedPiece> pieces;
};

using TensorIndex = std::map<std::string, IndexedTensor>;

// How well some weights did in validation. The least is the best: the highest score, and among equals the
// lowest loss.
using Standing = std::pair<double, double>;
// Nothing without a finite loss. No score is below any.
std::optional<Standing> standing_of(std::optional<double> valid_loss, std::optional<double> valid_score);

struct CheckpointIndex {
  int64_t step = 0;
  std::optional<double> valid_loss;
  uint64_t state_checksum = 0;
  TensorIndex tensors;
  std::optional<double> valid_score;

  std::optional<Standing> standing() const { return standing_of(valid_loss, valid_score); }
};

// Not damage: such a checkpoint must be neither skipped nor deleted.
class NewerCheckpointFormat : public InputError {
 public:
  using InputError::InputError;
};

// Whether the pieces cover the tensor exactly once.
bool pieces_tile(const IndexedTensor& tensor);

// The first line holds a checksum of all the others, in this and every later version of the format.
std::string format_checkpoint_index(const CheckpointIndex& index);

// Throws NewerCheckpointFormat, or an InputError starting with `where` if the text is damaged.
CheckpointIndex parse_checkpoint_index(std::string_view text, std::string_view where);

}  // namespace shoal
