// Values as text, the way Python writes them. Bytes from outside the template stay marked.
#pragma once

#include <optional>

#include "shoal/jinja/value.h"

namespace shoal::jinja {

// Python's str(); an undefined value is empty.
Text to_text(const Value& value);

// Python's repr(). For a value from JSON this is also a template literal, on one line.
Text to_repr(const Value& value);

// The arguments of json.dumps().
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<Text> indent;
  Text item_separator{", "};
  Text key_separator{": "};
};

Text to_json(const Value& value, const JsonStyle& style, Budget& budget);

}  // namespace shoal::jinja
