#pragma once

#include <string>
#include <string_view>

namespace shoal {

// A file that was installed with this code, such as a module to load; `otherwise` if there is none.
std::string find_installed(std::string_view name, std::string_view otherwise = {});

}  // namespace shoal
