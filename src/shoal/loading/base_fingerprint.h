// Telling whether an adapter's base is still the model that it was trained on. The record is a file beside
// the adapter, which holds no path and which other programs ignore.
#pragma once

#include <string>
#include <string_view>

#include "shoal/loading/model_source.h"

namespace shoal {

constexpr std::string_view kBaseFingerprintFile = "base_fingerprint.json";

// That file's text for the source's base: what its config means, and a checksum of all its weights.
std::string base_fingerprint(const ModelSource& source);

// How the source's base differs from the one that the adapter in `folder` was trained on, as in "its weights
// differ". Empty if it does not, or if nothing was recorded. The weights are read only if their files are not
// the very ones that were recorded.
std::string base_difference(const Path& folder, const ModelSource& source);

// Throws InputError if there is a difference.
void check_base(const Path& folder, const ModelSource& source);

// The same for the source's own adapter.
void check_base(const ModelSource& source);

}  // namespace shoal
