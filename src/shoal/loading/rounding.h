// What storing weights in a type loses of a tune, and the choice of a type that keeps it.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "shoal/formats/safetensors.h"

namespace shoal {

// All sizes are sums of squares over the model's weights.
struct Rounding {
  std::string type;
  double error = 0;  // not finite if a weight overflows
  double size = 0;
  // Of what training changed. Absent for a model that is not known to be a tune, which is judged by `size`;
  // 0 for a tune whose start is unknown, which only an exact type is sure to keep.
  std::optional<double> change;

  // The error as a share of the change, at most 1. Absent if the change is unknown and some may be lost.
  std::optional<double> change_lost() const;
  // The error's root mean square, as a share of the weights'.
  double relative_error() const;
  bool keeps_enough() const;
  // "f16, which keeps 99.2% of the change in the weights"
  std::string describe() const;
};

struct StorageType {
  std::string name;
  // The squared error of storing this weight.
  std::function<double(const std::string& name, const HostTensor& values)> error_of;
};

StorageType storage_as(DType type);
// The base's type, f16 and f32, without those narrower than the first.
std::vector<StorageType> types_from(DType base);
double rounding_error(const HostTensor& values, DType type);

// A weight before the tune; nothing for one that started fresh.
using EarlierWeights = std::function<std::optional<HostTensor>(const std::string& name)>;

struct Tune {
  EarlierWeights before;  // may be empty
  // As Rounding::change. Beside `before`, that of an earlier tune, and the smaller of the two counts.
  std::optional<double> change;
  // By weight, the rows of tokens that were started afresh. They are left out of the change, since their size
  // would hide what is lost of the rest.
  std::map<std::string, std::set<int64_t>> fresh_rows;
};

// The first of the types that keeps 98% of the change, or else the last. Holds one weight at a time.
Rounding choose_storage(const std::vector<TensorSpec>& specs, const TensorSource& source, const Tune& tune,
                        std::span<const StorageType> types);

// The size of the change travels in the weights' own header, so that a later export needs no base.
TensorMetadata change_metadata(std::optional<double> change);
std::optional<double> recorded_change(const TensorMetadata& metadata);

}  // namespace shoal
