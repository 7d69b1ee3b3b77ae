// How models write their tool calls and their reasoning: the tables that the parser and the grammar both
// read.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace shoal {

class Tokenizer;

constexpr std::string_view kThinkOpen = "<think>";
constexpr std::string_view kThinkClose = "</think>";
constexpr std::string_view kHermesOpen = "<tool_call>";
constexpr std::string_view kHermesClose = "</tool_call>";
constexpr std::string_view kHeaderEnd = "<|message|>";
constexpr size_t kCallIdSize = 9;

// With channels, a reply is several messages, each a header up to kHeaderEnd, a body, and `close`.
struct ThoughtFormat {
  std::string_view open;
  std::string_view close;
  std::string_view next_message;  // before each header but the first, for which the prompt has it
  std::string_view answer;        // the header of an answer
  std::string_view aside;         // the header of text before a call

  bool has_channels() const { return !next_message.empty(); }
};

inline constexpr ThoughtFormat kThinkTags{.open = kThinkOpen, .close = kThinkClose};

enum class Reasoning : uint8_t {
  kNever,     // the thought's markers are ordinary text
  kOptional,  // the reply may start with a thought
  kOpen,      // the prompt ended by opening one, so the reply starts as reasoning
};

// A block of calls is:   opener list_open CALL (separator CALL)... list_close closer
// A call is:             call_open NAME after_name ARGUMENTS call_close
// Arguments are JSON or: key_open KEY key_close padding VALUE padding value_close, with `comma` between
//
// The texts are those that the makers' templates write. A reader takes any white space between them.
struct CallFormat {
  enum class Syntax : uint8_t {
    kObject,  // the whole call is a JSON object, whose keys may come in any order
    kJson,    // the arguments are a JSON object
    kTags,    // a string is bare text, which only the tool's schema tells from another value
    kPython,  // values are Python's or JSON's
    kGemma,   // like JSON, but keys are bare and sorted, and strings stand in `quote`
  };
  // Where a reply's next call goes.
  enum class Repeat : uint8_t { kNever, kNewBlock, kSameBlock };
  // Stands around a tool's name.
  struct Header {
    std::string_view before;
    std::string_view after;
  };

  std::string_view name;
  Syntax syntax = Syntax::kJson;
  Repeat repeat = Repeat::kNewBlock;
  std::array<Header, 2> headers;  // with channels, a block is the body of a message that has one of these
  std::string_view opener;
  std::string_view list_open;
  std::string_view call_open;
  std::string_view after_name;
  std::string_view key_open;
  std::string_view key_close;
  std::string_view typed_key_close;  // in place of key_close, says that the value is no string
  std::string_view padding;
  std::string_view quote;  // around a string in which nothing is escaped
  std::string_view value_close;
  std::string_view comma;
  std::string_view call_close;
  std::string_view separator;  // also between blocks
  std::string_view list_close;
  std::string_view closer;
  bool may_be_bare = false;  // at the start of a reply, a call needs no opener
  bool may_have_id = false;

  bool has_header() const { return !headers[0].before.empty(); }
  // Otherwise only its header has it.
  bool has_name_in_block() const { return !has_header() || !call_open.empty(); }
};

struct ReplyFormat {
  const CallFormat* calls = nullptr;  // null if calls are not written, or in a way that is not known here
  const ThoughtFormat* thought = &kThinkTags;
  // Whether the template knows of thoughts. Many models have a token for them that they never learnt to use.
  bool expects_thought = false;
};

std::span<const CallFormat> call_formats();
// The first of that name, which must be in the table.
const CallFormat& call_format(std::string_view name);
// kThinkTags comes first.
std::span<const ThoughtFormat* const> thought_formats();

// The parts of a format's texts that a tokenizer may have as special tokens, such as [ARGS].
std::vector<std::string_view> markers_in(const CallFormat& format);
std::vector<std::string_view> markers_in(const ThoughtFormat& format);

// For the reply to `prompt`, the rendered text; only its end matters. A model does not think if the prompt
// ends with a closed block, as Qwen3's does with `enable_thinking` off, nor in <think> unless that is a
// token.
Reasoning find_reasoning(const Tokenizer& tokenizer, std::string_view prompt,
                         const ThoughtFormat& thought = kThinkTags);

}  // namespace shoal
