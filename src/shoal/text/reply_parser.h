// Splits what a chat model writes into reasoning, content and tool calls, as it arrives.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "shoal/text/call_reader.h"

namespace shoal {

// A whole reply, or the next piece of one. Calls arrive whole, unless they are streamed.
struct Reply {
  std::string reasoning;
  std::string content;
  std::vector<ToolCall> calls;

  bool empty() const { return reasoning.empty() && content.empty() && calls.empty(); }
  Reply& operator+=(const Reply& piece);
  bool operator==(const Reply&) const = default;
};

struct ReplyOptions {
  ReplyFormat format;  // without `calls` when the request allows none
  Reasoning reasoning = Reasoning::kNever;
  std::shared_ptr<const Json> tools;  // in OpenAI's shape, for the types of arguments; may be null
  uint64_t id_seed = 0;               // the calls' ids follow from it, so give each reply its own
  // A call then comes in pieces with one id, as soon as its name is known, and their arguments join to the
  // whole. One that is cut off or malformed after that stays unfinished: its arguments are not JSON.
  bool streams_calls = false;
};

// The markers that `options` look for and that are special tokens, as [TOOL_CALLS] is. Decoding usually skips
// those, but the parser needs their text.
std::vector<int32_t> special_markers(const Tokenizer& tokenizer, const ReplyOptions& options);

// The pieces from push() and finish(), joined, are the same however the text is cut, and are cut only where
// the text was or at ASCII. A call that is malformed or cut off comes back as content. Only markers, headers
// and the white space around reasoning and calls, are dropped.
class ReplyParser {
 public:
  explicit ReplyParser(const ReplyOptions& options);
  ReplyParser(ReplyParser&&) noexcept;
  ReplyParser& operator=(ReplyParser&&) noexcept;
  ~ReplyParser();

  Reply push(std::string_view text);
  // What was held back. Call it once, last.
  Reply finish();
  // Whether the text so far ends inside a thought.
  bool is_reasoning() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

Reply parse_reply(std::string_view text, const ReplyOptions& options);

}  // namespace shoal
