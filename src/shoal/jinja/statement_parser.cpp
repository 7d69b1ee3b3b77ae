#include <utility>

#include "shoal/jinja/expression_parser.h"

namespace shoal::jinja {
namespace {

class StatementParser : ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  Node whole() {
    Node node = statements();
    if (peek().kind == Lexeme::Kind::end) return node;
    refuse(fmt::format("'{}' belongs to no open tag", peek(1).text));
  }

 private:
  void end_tag() { expect(Lexeme::Kind::close, "the end of the tag"); }
  const std::string& name() { return expect(Lexeme::Kind::name, "a name").text; }

  bool at_block_end() const {
    if (peek().kind != Lexeme::Kind::open_tag) return peek().kind == Lexeme::Kind::end;
    return at("else", 1) || at("elif", 1) || peek(1).text.starts_with("end");
  }

  Node statements() {
    descend();
    Node node = make(Kind::block, "");
    while (!at_block_end()) {
      const Lexeme& lexeme = take();
      if (lexeme.kind == Lexeme::Kind::data) {
        adopt(node, make(Kind::print, "", literal(Value::string(lexeme.text))));
        continue;
      }
      adopt(node,
            lexeme.kind == Lexeme::Kind::open_print ? make(Kind::print, "", expressions()) : statement());
      end_tag();
    }
    ascend();
    return node;
  }

  // From the end of the opening tag to just before the name of the tag that follows the block.
  Node block(std::string_view opening) {
    const int line = peek().line;
    accept(":");
    end_tag();
    Node node = statements();
    if (take().kind == Lexeme::Kind::end) fail_input("line {}: '{}' is never closed", line, opening);
    return node;
  }

  // A whole block out of which break and continue cannot jump.
  Node sealed_block(std::string_view opening) {
    const bool was_in_loop = std::exchange(in_loop_, false);
    Node node = block(opening);
    in_loop_ = was_in_loop;
    expect(fmt::format("end{}", opening));
    return node;
  }

  Node statement() {
    const std::string& tag = name();
    if (tag == "if") return branch();
    if (tag == "for") return loop();
    if (tag == "set") return assignment();
    if (tag == "macro") return macro();
    if (tag == "filter") return make(Kind::print, "", filtered_block(tag, true));
    if (tag == "generation") return make(Kind::enclosed, "", sealed_block(tag));
    if (tag != "break" && tag != "continue") refuse(fmt::format("the tag '{}' is not supported", tag));
    if (!in_loop_) refuse(fmt::format("'{}' is not directly inside a loop", tag));
    return make(tag == "break" ? Kind::leave : Kind::skip, "");
  }

  Node branch() {
    Node node = make(Kind::branch, "");
    for (bool more = true; more; more = accept("elif")) {
      adopt(node, expressions(false));
      adopt(node, block("if"));
    }
    if (accept("else")) {
      adopt(node, literal(Value(true)));
      adopt(node, block("if"));
    }
    expect("endif");
    return node;
  }

  Node single_target() {
    if (accept("(")) {
      Node inner = target();
      expect(")");
      return inner;
    }
    Node variable = make(Kind::variable, name());
    if (accept(".")) return make(Kind::attribute, name(), std::move(variable));
    return variable;
  }

  Node target() {
    descend();
    Node node = single_target();
    if (at(",")) {
      node = make(Kind::tuple, "", std::move(node));
      while (accept(",") && !at(")")) adopt(node, single_target());
    }
    ascend();
    return node;
  }

  Node loop() {
    Node node = make(Kind::loop, "", target());
    expect("in");
    adopt(node, expressions(false));
    adopt(node, accept("if") ? expression() : Node());
    if (at("recursive")) refuse("'recursive' loops are not supported");
    const bool was_in_loop = std::exchange(in_loop_, true);
    adopt(node, block("for"));
    in_loop_ = was_in_loop;
    adopt(node, accept("else") ? block("for") : make(Kind::block, ""));
    expect("endfor");
    return node;
  }

  Node assignment() {
    Node node = make(Kind::assign, "", target());
    adopt(node, accept("=") ? expressions() : filtered_block("set", accept("|")));
    return node;
  }

  // The filters come first in the source, and their input after them.
  Node filtered_block(std::string_view opening, bool has_filter) {
    std::vector<Node> filters;
    for (bool more = has_filter; more; more = accept("|")) filters.push_back(filter(Node()));
    Node node = make(Kind::capture, "", sealed_block(opening));
    for (Node& next : filters) node = with_first_child(std::move(next), std::move(node));
    return node;
  }

  Node with_first_child(Node node, Node child) {
    adopt(node, std::move(child));
    node.children.front() = std::move(node.children.back());
    node.children.pop_back();
    return node;
  }

  Node macro() {
    Node node = make(Kind::macro, name(), Node());
    expect("(");
    while (!at(")")) {
      const std::string& parameter = name();
      adopt(node, make(Kind::named, parameter, accept("=") ? expression() : Node()));
      if (!accept(",")) break;
    }
    expect(")");
    return with_first_child(std::move(node), sealed_block("macro"));
  }

  bool in_loop_ = false;
};

}  // namespace

Node parse(std::string_view source) { return StatementParser(source).whole(); }

}  // namespace shoal::jinja
