// What a plugin's compiler is told besides the program.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <variant>

#include "shoal/base/files.h"

namespace shoal::xla {

// Values for XLA's flags, by their names.
using Flags = std::map<std::string, std::variant<bool, std::string>>;

// Those that every CUDA program gets. An empty `cache` keeps no results of autotuning.
Flags cuda_flags(const Path& cache);

// Calls compile(a serialised CompileOptionsProto). Flags come and go with XLA's versions, so those that the
// plugin does not know are left out; so are those that XLA_FLAGS sets.
void with_compile_options(std::span<const int> device_ids, Flags flags,
                          const std::function<void(const std::string&)>& compile);

}  // namespace shoal::xla
