// Parses expressions, with Jinja2's precedence. The statement parser builds on it.
#pragma once

#include "shoal/jinja/lexer.h"
#include "shoal/jinja/syntax.h"

namespace shoal::jinja {

class ExpressionParser {
 public:
  explicit ExpressionParser(std::string_view source) : lexemes_(lex(source)) {}

 protected:
  using Kind = Node::Kind;

  const Lexeme& peek(size_t ahead = 0) const;
  const Lexeme& take();
  // Whether the next lexeme is this name or symbol.
  bool at(std::string_view word, size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  const Lexeme& expect(Lexeme::Kind kind, std::string_view description);
  [[noreturn]] void refuse(std::string_view what) const;
  [[noreturn]] void refuse_next(std::string_view expected) const;

  // Bracket every recursion of the parser.
  void descend();
  void ascend() { --nesting_; }

  template <class... Children>
  Node make(Kind kind, std::string_view name, Children... children) const {
    Node node{.kind = kind, .line = line_, .name = std::string(name)};
    (adopt(node, std::move(children)), ...);
    return node;
  }
  void adopt(Node& parent, Node child) const;
  Node literal(Value value) const;

  Node expression(bool with_conditional = true);
  // As expression(), and commas make a tuple.
  Node expressions(bool with_conditional = true);
  // What follows a `|`.
  Node filter(Node input);

 private:
  Node logical(std::string_view word);
  Node negation();
  Node comparison();
  Node arithmetic(size_t level);
  Node unary(bool with_filters);
  Node primary();
  Node number();
  Node bracketed(Kind kind, std::string_view closing);
  Node postfix(Node node);
  Node subscript(Node object);
  Node test(Node input);
  Node with_arguments(Node node);

  std::vector<Lexeme> lexemes_;
  size_t next_ = 0;
  int line_ = 1;  // of the last lexeme taken
  int nesting_ = 0;
};

}  // namespace shoal::jinja
