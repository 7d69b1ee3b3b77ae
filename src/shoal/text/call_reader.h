// Reads one block of tool calls, in any format of the table.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "shoal/base/json_fwd.h"
#include "shoal/text/reply_format.h"

namespace shoal {

struct ToolCall {
  std::string id;  // nine letters and digits, which is all that Mistral's template takes back
  std::string name;
  std::string arguments;  // the text of a JSON object

  bool operator==(const ToolCall&) const = default;
};

struct CallBlock {
  std::vector<ToolCall> calls;  // without ids; none if the block is malformed
  size_t size = 0;              // of the text that they, or the attempt, took
  bool is_final = false;        // no more text could change this
  // Of a streamed text that ends inside the block: each call whose name is known, with the start of what its
  // arguments will be. Only the last is unfinished, and its arguments never end with their closing brace.
  std::vector<ToolCall> begun;
};

// `text` starts with the opener, if there is one. If it ends inside the block, the calls are those that are
// whole. `tools`, in OpenAI's shape or null, give the types of bare values. `addressee` is the header's name.
CallBlock read_call_block(std::string_view text, const CallFormat& format, const Json* tools = nullptr,
                          std::string_view addressee = "", bool is_streamed = false);

}  // namespace shoal
