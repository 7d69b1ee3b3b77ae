// The syntax tree of a template.
#pragma once

#include "shoal/jinja/value.h"

namespace shoal::jinja {

struct Node {
  // Beside each kind, its children. A part that is left out is `absent`.
  enum class Kind : uint8_t {
    absent,
    literal,
    variable,
    list,         // items
    tuple,        // items
    dict,         // key, value, key, value, ...
    attribute,    // object
    subscript,    // object, key
    slice,        // object, start, stop, step
    call,         // function, arguments
    filter,       // input, arguments
    test,         // input, arguments
    named,        // value: a keyword argument, a macro's parameter, or a comparison's operator and right side
    keywords,     // dict: **kwargs among arguments
    negation,     // operand
    sign,         // operand
    logical,      // left, right
    binary,       // left, right
    comparison,   // left, named...
    conditional,  // condition, then, otherwise
    capture,      // block, whose output is the value

    block,     // statements
    print,     // value
    branch,    // condition, block, condition, block, ...
    loop,      // target, items, condition, block, block for else
    assign,    // target, value
    macro,     // block, named...
    enclosed,  // block, with variables of its own
    leave,     // break
    skip,      // continue
  };

  Kind kind = Kind::absent;
  int line = 0;
  int height = 1;    // at most kMaxDepth
  std::string name;  // or the operator
  Value value;       // of a literal
  std::vector<Node> children;
};

// A block. Throws InputError, starting with "line N: ".
Node parse(std::string_view source);

}  // namespace shoal::jinja
