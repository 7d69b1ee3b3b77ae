// GGUF files from the Hub, in the same cache.
#pragma once

#include "shoal/formats/gguf_reader.h"
#include "shoal/hub/hub.h"

namespace shoal {

struct HubGguf {
  GgufFile file;
  std::string commit;
};

// Fetches only the file, or the parts, of the id's type; and with Need::header, only their headers, unless
// the cache has them whole. Throws as fetch_from_hub does, and InputError, listing those that there are, for
// a type that the repository lacks.
HubGguf fetch_gguf(const HubId& id, GgufFile::Need need, const HubSettings& settings, FileSystem& files,
                   Reporter& reporter);

}  // namespace shoal
