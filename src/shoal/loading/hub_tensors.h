// A Hub model's tensors, known from its files' headers alone, so that each machine can fetch just its own.
// They have their types, shapes and sizes, and can be renamed and cut like any others, but reading their
// bytes is a fault: fetched() gives a tensor that can be read.
#pragma once

#include "shoal/formats/safetensors.h"
#include "shoal/loading/hub_fetcher.h"

namespace shoal::cluster {

// For a snapshot with HubFiles::outline. Shards that it has are mapped as usual. Throws Error if the Hub
// cannot give parts of the others.
StoredTensors open_hub_tensors(const std::string& repo, const HubSnapshot& snapshot,
                               const HubSettings& settings, Reporter& reporter);

// Nothing for a tensor whose bytes are here.
std::optional<HubSpan> span_on_hub(const HostTensor& tensor);
bool has_tensors_on_hub(const NamedTensors& tensors);

// The tensor itself if its bytes are here. One that is derived is computed.
HostTensor fetched(const HostTensor& tensor);

// Of tensors on the Hub, only the starts are compared.
bool have_equal_bytes(const HostTensor& one, const HostTensor& other);

}  // namespace shoal::cluster
