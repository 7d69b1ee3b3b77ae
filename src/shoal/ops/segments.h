// How a batch's rows make sequences and examples.
#pragma once

#include "shoal/tensor/tensor.h"

namespace shoal::ops {

// See op::Attention.
struct Segments {
  Tensor ids;
  Tensor forks;  // optional
};

// See op::Route.
struct Examples {
  Tensor ids;
  Tensor members;  // optional
};

}  // namespace shoal::ops
