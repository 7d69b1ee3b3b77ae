#include "shoal/jinja/expression_parser.h"

#include <algorithm>
#include <array>

#include "shoal/base/strings.h"

namespace shoal::jinja {

const Lexeme& ExpressionParser::peek(size_t ahead) const {
  return lexemes_[std::min(next_ + ahead, lexemes_.size() - 1)];
}

const Lexeme& ExpressionParser::take() {
  const Lexeme& lexeme = peek();
  line_ = lexeme.line;
  ++next_;
  return lexeme;
}

bool ExpressionParser::at(std::string_view word, size_t ahead) const {
  const Lexeme& lexeme = peek(ahead);
  return (lexeme.kind == Lexeme::Kind::name || lexeme.kind == Lexeme::Kind::symbol) && lexeme.text == word;
}

bool ExpressionParser::accept(std::string_view word) {
  if (!at(word)) return false;
  take();
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) refuse_next(fmt::format("'{}'", word));
}

const Lexeme& ExpressionParser::expect(Lexeme::Kind kind, std::string_view description) {
  if (peek().kind != kind) refuse_next(description);
  return take();
}

void ExpressionParser::refuse(std::string_view what) const { fail_input("line {}: {}", peek().line, what); }

void ExpressionParser::refuse_next(std::string_view expected) const {
  if (peek().kind == Lexeme::Kind::close) refuse(fmt::format("expected {}, but the tag ends", expected));
  if (peek().kind == Lexeme::Kind::string) refuse(fmt::format("expected {}, but found a string", expected));
  refuse(fmt::format("expected {}, but found '{}'", expected, peek().text));
}

void ExpressionParser::descend() {
  if (++nesting_ > kMaxNesting) refuse(fmt::format("the source is nested more than {} deep", kMaxNesting));
}

void ExpressionParser::adopt(Node& parent, Node child) const {
  if (child.height >= kMaxDepth)
    refuse(fmt::format("an expression is more than {} operations deep", kMaxDepth));
  parent.height = std::max(parent.height, child.height + 1);
  parent.children.push_back(std::move(child));
}

Node ExpressionParser::literal(Value value) const {
  return {.kind = Kind::literal, .line = line_, .value = std::move(value)};
}

Node ExpressionParser::expression(bool with_conditional) {
  descend();
  Node node = logical("or");
  while (with_conditional && accept("if")) {
    Node condition = logical("or");
    Node otherwise = accept("else") ? expression() : Node();
    node = make(Kind::conditional, "", std::move(condition), std::move(node), std::move(otherwise));
  }
  ascend();
  return node;
}

Node ExpressionParser::expressions(bool with_conditional) {
  Node first = expression(with_conditional);
  if (!at(",")) return first;
  Node tuple = make(Kind::tuple, "", std::move(first));
  while (accept(",") && !at(")") && peek().kind != Lexeme::Kind::close)
    adopt(tuple, expression(with_conditional));
  return tuple;
}

Node ExpressionParser::logical(std::string_view word) {
  const auto operand = [&] { return word == "or" ? logical("and") : negation(); };
  Node node = operand();
  while (accept(word)) node = make(Kind::logical, word, std::move(node), operand());
  return node;
}

Node ExpressionParser::negation() {
  size_t count = 0;
  while (accept("not")) ++count;
  Node node = comparison();
  for (; count > 0; --count) node = make(Kind::negation, "", std::move(node));
  return node;
}

Node ExpressionParser::comparison() {
  static constexpr std::array kOperators = {"==", "!=", "<", "<=", ">", ">=", "in"};
  Node chain = make(Kind::comparison, "", arithmetic(0));
  while ((at("not") && at("in", 1)) || std::ranges::any_of(kOperators, [&](auto word) { return at(word); })) {
    std::string word = accept("not") ? "not " : "";
    word += take().text;
    adopt(chain, make(Kind::named, word, arithmetic(0)));
  }
  if (chain.children.size() == 1) return std::move(chain.children[0]);
  return chain;
}

Node ExpressionParser::arithmetic(size_t level) {
  static constexpr std::array<std::array<std::string_view, 4>, 4> kLevels = {
      {{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}}};
  if (level == kLevels.size()) return unary(true);
  Node node = arithmetic(level + 1);
  while (std::ranges::any_of(kLevels.at(level), [&](std::string_view word) { return at(word); })) {
    node = make(Kind::binary, take().text, std::move(node));
    adopt(node, arithmetic(level + 1));
  }
  return node;
}

Node ExpressionParser::unary(bool with_filters) {
  Node node;
  if (at("-") || at("+")) {
    descend();
    node = make(Kind::sign, take().text);
    adopt(node, unary(false));
    ascend();
  } else {
    node = postfix(primary());
  }
  while (with_filters && (at("|") || at("is"))) {
    node = take().text == "|" ? filter(std::move(node)) : test(std::move(node));
  }
  return node;
}

Node ExpressionParser::primary() {
  if (peek().kind == Lexeme::Kind::integer || peek().kind == Lexeme::Kind::real) return number();
  if (peek().kind == Lexeme::Kind::string) {
    Text joined;
    while (peek().kind == Lexeme::Kind::string) joined.append(take().text);
    return literal(Value(std::move(joined)));
  }
  if (accept("[")) return bracketed(Kind::list, "]");
  if (accept("{")) return bracketed(Kind::dict, "}");
  if (accept("(")) {
    Node inner = at(")") ? make(Kind::tuple, "") : expressions();
    expect(")");
    return inner;
  }
  if (accept("true") || accept("True")) return literal(Value(true));
  if (accept("false") || accept("False")) return literal(Value(false));
  if (accept("none") || accept("None")) return literal(Value::none());
  return make(Kind::variable, expect(Lexeme::Kind::name, "an expression").text);
}

Node ExpressionParser::number() {
  const Lexeme& lexeme = take();
  const auto read = [&](const auto& value) {
    if (!value) refuse("a number does not fit in 64 bits");
    return literal(Value(*value));
  };
  return lexeme.kind == Lexeme::Kind::integer ? read(parse_number<int64_t>(lexeme.text))
                                              : read(parse_number<double>(lexeme.text));
}

Node ExpressionParser::bracketed(Kind kind, std::string_view closing) {
  Node node = make(kind, "");
  while (!at(closing)) {
    adopt(node, expression());
    if (kind == Kind::dict) {
      expect(":");
      adopt(node, expression());
    }
    if (!accept(",")) break;
  }
  expect(closing);
  return node;
}

Node ExpressionParser::postfix(Node node) {
  while (true) {
    if (at(".") && peek(1).kind == Lexeme::Kind::integer) {
      take();
      node = make(Kind::subscript, "", std::move(node), number());
    } else if (accept(".")) {
      node = make(Kind::attribute, expect(Lexeme::Kind::name, "a name").text, std::move(node));
    } else if (accept("[")) {
      node = subscript(std::move(node));
      expect("]");
    } else if (at("(")) {
      node = with_arguments(make(Kind::call, "", std::move(node)));
    } else {
      return node;
    }
  }
}

Node ExpressionParser::subscript(Node object) {
  Node start = at(":") ? Node() : expression();
  if (!accept(":")) return make(Kind::subscript, "", std::move(object), std::move(start));
  Node stop = at(":") || at("]") ? Node() : expression();
  Node step = accept(":") && !at("]") ? expression() : Node();
  return make(Kind::slice, "", std::move(object), std::move(start), std::move(stop), std::move(step));
}

Node ExpressionParser::filter(Node input) {
  return with_arguments(make(Kind::filter, expect(Lexeme::Kind::name, "a filter").text, std::move(input)));
}

Node ExpressionParser::test(Node input) {
  const bool negated = accept("not");
  Node node = make(Kind::test, expect(Lexeme::Kind::name, "a test").text, std::move(input));
  const bool is_operand =
      (peek().kind >= Lexeme::Kind::name && peek().kind <= Lexeme::Kind::real) || at("[") || at("{");
  if (is_operand && !at("else") && !at("or") && !at("and")) {
    adopt(node, postfix(primary()));
  } else {
    node = with_arguments(std::move(node));
  }
  if (negated) return make(Kind::negation, "", std::move(node));
  return node;
}

Node ExpressionParser::with_arguments(Node node) {
  if (!accept("(")) return node;
  while (!at(")")) {
    if (at("*")) refuse("'*' before an argument is not supported");
    if (accept("**")) {
      adopt(node, make(Kind::keywords, "", expression()));
    } else if (peek().kind == Lexeme::Kind::name && at("=", 1)) {
      const std::string& name = take().text;
      take();
      adopt(node, make(Kind::named, name, expression()));
    } else {
      adopt(node, expression());
    }
    if (!accept(",")) break;
  }
  expect(")");
  return node;
}

}  // namespace shoal::jinja
