// What a job's ranks are loaded and planned for. Ranks that train can also score and decode.
#pragma once

#include <cstdint>

namespace shoal {

enum class JobKind : uint8_t { train, evaluate, serve };

}  // namespace shoal
