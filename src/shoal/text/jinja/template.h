// The Jinja that chat templates use, rendered as Jinja2 does under transformers.
#pragma once

#include <map>

#include "shoal/text/jinja/value.h"

namespace shoal::jinja {

using Variables = std::map<std::string, Value, std::less<>>;

// What one pass of a for loop wrote, when its item was a dict with a tag.
struct Visit {
  int tag = 0;
  Span output;  // never empty
};

struct Rendering {
  Text text;
  std::vector<Visit> visits;  // in the order they ended
};

// Immutable, cheap to copy, and usable from many threads. Errors are InputErrors that start with "line N: ".
class Template {
 public:
  explicit Template(std::string_view source);

  Rendering render(Variables variables, int64_t max_steps = kMaxSteps) const;

 private:
  std::shared_ptr<const Node> root_;
};

}  // namespace shoal::jinja
