// Learns from a chat template how its model writes tool calls.
#pragma once

#include "shoal/text/reply_format.h"
#include "shoal/text/text_codec.h"

namespace shoal {

// Renders a few probe conversations, so call it once for a model. kNone with no template, or a broken one.
ToolStyle find_tool_style(const TextCodec& codec);

}  // namespace shoal
