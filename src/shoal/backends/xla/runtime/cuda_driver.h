// What PJRT does not tell, asked of NVIDIA's own libraries.
#pragma once

#include <string>
#include <vector>

#include "shoal/backends/xla/xla_devices.h"

namespace shoal::xla {

// Of a card's free memory, the share that programs may have. The rest is for cuDNN, NCCL and the compiled
// code.
float usable_share();

// Those that are visible; 0 without a driver.
int card_count();

struct OwnCards {
  std::vector<int64_t> ordinals;
  float memory_share = 1;  // of each
  bool is_shared = false;  // other processes see the same cards
};

OwnCards own_cards(int count, CardShare share);

// Of the driver, cuDNN and cuBLAS, as far as they can be loaded.
std::string cuda_library_versions();

}  // namespace shoal::xla
