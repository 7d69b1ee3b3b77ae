// What PJRT does not tell, asked of NVIDIA's own libraries.
#pragma once

#include <string>

namespace shoal::xla {

// Of a card's free memory, the share that programs may have. The rest is for cuDNN, NCCL and the compiled
// code.
float usable_share();

// How much of the fullest visible card is free, from 0 to 1; 1 if the driver does not say.
float free_share_of_cards();

// Of the driver, cuDNN and cuBLAS, as far as they can be loaded.
std::string cuda_library_versions();

}  // namespace shoal::xla
