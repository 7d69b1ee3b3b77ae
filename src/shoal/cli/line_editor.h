// Prompts typed at a terminal, edited through libedit.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>

namespace shoal {

// Needs a terminal on standard input, and draws on Stream::typist(). While it lives, what is typed between
// two prompts is not shown, and waits for the second. The history is kept in $XDG_STATE_HOME/shoal/history
// unless SHOAL_NO_HISTORY is set. For one thread.
class LineEditor {
 public:
  // Setting `interrupted` during read() abandons what has been typed, and read() clears it again.
  explicit LineEditor(std::atomic<bool>& interrupted);
  ~LineEditor();

  // One prompt in UTF-8, of any number of lines. Empty if it was abandoned; nothing at the end of input.
  std::optional<std::string> read();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace shoal
