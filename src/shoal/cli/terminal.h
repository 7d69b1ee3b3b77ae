// The standard streams.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "shoal/base/json_fwd.h"

namespace shoal {

enum class Style : uint8_t { bold = 1, dim = 2, red = 31, green = 32, yellow = 33, cyan = 36 };

// Thrown when standard output has lost its reader, as under `| head`. That is no failure.
struct OutputClosed {};

class Stream {
 public:
  static Stream output();
  static Stream errors();
  // What the person at standard input sees: standard error, or their terminal if that is redirected.
  static Stream typist();

  int descriptor() const { return descriptor_; }
  bool is_terminal() const { return is_terminal_; }
  // Whether a line can be drawn again in place.
  bool can_redraw() const { return can_redraw_; }
  bool has_colour() const { return has_colour_; }
  int columns() const;

  // The text, made printable, in a style if this stream shows styles.
  std::string styled(Style style, std::string_view text) const;

  // Unbuffered and verbatim. Standard output throws if it fails; a lost standard error never stops a job.
  void write(std::string_view bytes) const;

  // For text from a model or a file: verbatim in a pipe, printable on a terminal.
  void write_foreign(std::string_view text) const;

  void write_json(const Json& object) const;
  // A command's result: the object under --json, and otherwise the text, as write_foreign writes it.
  void write_result(bool as_json, const Json& object, std::string_view text) const;

 private:
  explicit Stream(int descriptor);

  int descriptor_;
  bool is_terminal_;
  bool can_redraw_;
  bool has_colour_;
};

bool input_is_terminal();

// All of standard input, verbatim.
std::string read_input();

// Its next bytes, which are fewer than `size` only at the end.
std::string read_input_block(size_t size);

// The next line of standard input without its line end, or nothing at the end.
std::optional<std::string> read_input_line();

}  // namespace shoal
