// A host's TPU chips.
#pragma once

#include <vector>

#include "shoal/base/files.h"

namespace shoal::xla {

bool has_tpu(const Path& pci_devices = "/sys/bus/pci/devices");

// An order of the devices in which each is wired to the next, and the last to the first, so that a collective
// over all of them is a ring. `kind` is the plugin's; for any but a TPU's the order stays.
std::vector<size_t> ring_order(std::string_view kind, size_t devices);

}  // namespace shoal::xla
