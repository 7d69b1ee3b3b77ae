// The Jinja that chat templates use, rendered as Jinja2 does under transformers.
#pragma once

#include <map>
#include <set>

#include "shoal/jinja/value.h"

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

// What a template's source spells, whether or not a rendering gets there.
struct Spelling {
  std::set<std::string, std::less<>> variables;
  std::set<std::string, std::less<>> strings;  // literal text, and the names of attributes
};

// Immutable, cheap to copy, and usable from many threads. Errors are InputErrors that start with "line N: ".
class Template {
 public:
  explicit Template(std::string_view source);

  Rendering render(Variables variables, int64_t max_steps = kMaxSteps) const;

  void add_spelling(Spelling& spelling) const;

 private:
  std::shared_ptr<const Node> root_;
};

}  // namespace shoal::jinja
