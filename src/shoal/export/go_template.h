// Chat layouts as Go templates, which Ollama runs.
#pragma once

#include "shoal/export/tool_layout.h"

namespace shoal {

// Whether a Modelfile can hold it between triple quotes.
bool is_quotable(std::string_view text);

// Each takes the layouts without a system message and with one, and gives source that is quotable.
std::string go_chat_template(const ChatLayout& without, const ChatLayout& with);
// `plain` is the source for conversations without tools.
std::string go_tool_template(const CallFormat& format, const ToolLayout& without, const ToolLayout& with,
                             const std::string& plain);

}  // namespace shoal
