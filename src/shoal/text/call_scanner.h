// Reads the markers, names and values of which tool calls are made.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "shoal/base/json_fwd.h"

namespace shoal {

inline bool is_blank_byte(char byte) { return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r'; }

// The size of the longest end of `text` that `marker` starts with.
size_t partial_marker_size(std::string_view text, std::string_view marker);

// Whether CallScanner::name() reads all of `name`, when `follower` comes next.
bool is_bare_name(std::string_view name, std::string_view follower);

// The text may be the start of a longer one: whatever is decided while saw_end() is false holds for that too.
// After a failure, position() is at or before the fault.
class CallScanner {
 public:
  // If it `is_streamed`, what has been read of a value is never taken back, so of equal keys the first
  // counts.
  explicit CallScanner(std::string_view text, bool is_streamed = false)
      : text_(text), is_streamed_(is_streamed) {}

  size_t position() const { return at_; }
  void go_to(size_t position) { at_ = position; }
  bool saw_end() const { return saw_end_; }
  // Whether the text ends before all of `pattern` has come.
  bool ends_inside(std::string_view pattern);

  void skip_blanks();
  // Any white space may come before the pattern, and where it has some. That at its end is left.
  bool take(std::string_view pattern);
  bool take_exactly(std::string_view text);
  // The text before the next `marker`, which is taken too.
  std::optional<std::string_view> until(std::string_view marker);
  // The rest of the text, without an end that may be the start of `marker`.
  std::string_view rest_before(std::string_view marker) const;
  // Up to a line break, a quote, an angle bracket or the start of `follower`; trimmed.
  std::string_view name(std::string_view follower);
  // As name(), or a string.
  std::optional<std::string> key(std::string_view follower, std::string_view quote);

  // These give nothing if the value is malformed.
  // An object or an array, strictly as in JSON.
  std::optional<Json> json();
  // As JSON or Python writes it. Keys may be bare, and a string may stand unescaped between two of `quote`.
  std::optional<Json> literal(std::string_view quote, int depth = 0);
  // After either has met the end of a streamed text: the value so far, if any of it is certain.
  std::optional<Json> take_begun();
  // Under that key, unless the rule for equal keys says not.
  void put(Json& object, const std::string& key, Json value) const;

 private:
  // 0 at the end.
  char peek();
  bool match(std::string_view pattern);
  std::optional<std::string> string(std::string_view quote);
  bool add_escaped(std::string& text);
  std::optional<Json> word();
  std::optional<Json> items(std::string_view close, std::string_view quote, int depth);

  std::string_view text_;
  bool is_streamed_;
  std::shared_ptr<Json> begun_;
  size_t at_ = 0;
  bool saw_end_ = false;
};

}  // namespace shoal
