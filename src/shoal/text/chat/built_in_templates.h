// The chat templates that --chat-template knows by name.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace shoal::chat {

// For "chatml" and "chatml-tools". Nothing for any other name.
std::optional<std::string> built_in_template(std::string_view name);

}  // namespace shoal::chat
