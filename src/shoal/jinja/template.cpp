#include "shoal/jinja/template.h"

#include <deque>
#include <utility>

#include "shoal/jinja/builtins.h"
#include "shoal/jinja/operators.h"
#include "shoal/jinja/printing.h"
#include "shoal/jinja/syntax.h"

namespace shoal::jinja {

struct Scope {
  std::shared_ptr<Scope> parent;
  Variables variables;
};

namespace {

// Used for one rendering and dropped after an error, so nothing is restored on the way out of one.
class Evaluator {
 public:
  Evaluator(Variables variables, int64_t max_steps) : budget_(max_steps), scope_(std::make_shared<Scope>()) {
    scope_->variables = std::move(variables);
  }

  Rendering render(const Node& root) {
    try {
      run(root);
    } catch (const InputError& error) {
      fail_input("line {}: {}", line_, error.what());
    }
    return std::move(output_);
  }

 private:
  using Kind = Node::Kind;
  enum class Flow : uint8_t { next, leave, skip };

  template <class Action>
  auto step_into(const Node& node, const Action& action) {
    const int outer_line = std::exchange(line_, node.line);
    budget_.spend(1 + (node.name.size() / kBytesPerStep));
    if (++depth_ > kMaxDepth) fail_input("calls and expressions are nested more than {} deep", kMaxDepth);
    auto result = action();
    --depth_;
    line_ = outer_line;
    return result;
  }

  template <class Action>
  auto in_scope_below(std::shared_ptr<Scope> parent, const Action& action) {
    auto outer = std::exchange(scope_, std::make_shared<Scope>(Scope{.parent = std::move(parent)}));
    auto result = action();
    scope_ = std::move(outer);
    return result;
  }

  Flow run(const Node& node) {
    return step_into(node, [&] { return execute(node); });
  }
  Flow run_enclosed(const Node& block) {
    return in_scope_below(scope_, [&] { return run(block); });
  }
  Value evaluate(const Node& node) {
    return step_into(node, [&] { return compute(node); });
  }
  Value operand(const Node& node, size_t index) { return evaluate(node.children[index]); }

  Flow execute(const Node& node) {
    switch (node.kind) {
      case Kind::block:
        return run_block(node);
      case Kind::branch:
        return run_branch(node);
      case Kind::loop:
        return run_loop(node);
      case Kind::enclosed:
        return run_enclosed(node.children[0]);
      case Kind::leave:
        return Flow::leave;
      case Kind::skip:
        return Flow::skip;
      case Kind::print:
        print(operand(node, 0));
        break;
      case Kind::assign:
        assign(node.children[0], operand(node, 1));
        break;
      default:
        define_macro(node);
    }
    return Flow::next;
  }

  void print(const Value& value) {
    const Text text = to_text(value);
    budget_.spend((text.size() / kBytesPerStep) + text.foreign().size());
    output_.text.append(text);
  }

  void define_macro(const Node& node) {
    scope_->variables[node.name] = Value(Function{.name = node.name, .macro = &node, .closure = scope_});
  }

  Flow run_block(const Node& node) {
    for (const Node& statement : node.children) {
      if (const Flow flow = run(statement); flow != Flow::next) return flow;
    }
    return Flow::next;
  }

  Flow run_branch(const Node& node) {
    for (size_t i = 0; i < node.children.size(); i += 2) {
      if (operand(node, i).truth()) return run(node.children[i + 1]);
    }
    return Flow::next;
  }

  Value loop_items(const Node& node) {
    Items items = items_of(operand(node, 1), budget_);
    if (node.children[2].kind == Kind::absent) return Value(std::move(items));
    std::erase_if(items, [&](const Value& item) {
      return in_scope_below(scope_, [&] {
        assign(node.children[0], item);
        return !operand(node, 2).truth();
      });
    });
    return Value(std::move(items));
  }

  Flow run_pass(const Node& node, Loop loop) {
    const Value item = loop.items.list().items[loop.index];
    assign(node.children[0], item);
    scope_->variables["loop"] = Value(std::move(loop));
    const size_t begin = output_.text.size();
    const Flow flow = run(node.children[3]);
    if (item.is(Type::dict) && item.dict().tag >= 0 && output_.text.size() > begin) {
      output_.visits.push_back(
          {.tag = item.dict().tag, .output = {.begin = begin, .end = output_.text.size()}});
    }
    return flow;
  }

  Flow run_loop(const Node& node) {
    const Value items = loop_items(node);
    bool finished_a_pass = false;  // Jinja2 runs the else block unless a pass reached its end
    for (size_t i = 0; i < items.list().items.size(); ++i) {
      const Flow flow = in_scope_below(scope_, [&] { return run_pass(node, {.items = items, .index = i}); });
      if (flow == Flow::leave) break;
      finished_a_pass |= flow == Flow::next;
    }
    return finished_a_pass ? Flow::next : run_enclosed(node.children[4]);
  }

  void assign(const Node& target, const Value& value) {
    budget_.spend(1 + (target.name.size() / kBytesPerStep));
    if (target.kind == Kind::variable) {
      scope_->variables[target.name] = value;
    } else if (target.kind == Kind::attribute) {
      add_entry(operand(target, 0).space().entries, Value::string(target.name), value);
    } else {
      const Items items = items_of(value, budget_);
      if (items.size() != target.children.size()) {
        fail_input("cannot unpack {} values into {} names", items.size(), target.children.size());
      }
      for (size_t i = 0; i < items.size(); ++i) assign(target.children[i], items[i]);
    }
  }

  void add_entry(Entries& entries, Value key, Value value) {
    budget_.spend(entries.size() * (1 + key.cost()));
    set_entry(entries, std::move(key), std::move(value));
  }

  Value compute(const Node& node) {
    switch (node.kind) {
      case Kind::literal:
        return node.value;
      case Kind::variable:
        return look_up(node.name);
      case Kind::list:
      case Kind::tuple:
        return make_list(node);
      case Kind::dict:
        return make_dict(node);
      case Kind::attribute:
        return get_attribute(operand(node, 0), node.name, budget_);
      case Kind::subscript:
      case Kind::slice:
      case Kind::sign:
      case Kind::binary:
        return apply(node);
      case Kind::call:
      case Kind::filter:
      case Kind::test:
        return invoke(node);
      case Kind::negation:
        return Value(!operand(node, 0).truth());
      case Kind::logical:
        return short_circuit(node);
      case Kind::comparison:
        return compare(node);
      case Kind::conditional:
        return operand(node, operand(node, 0).truth() ? 1 : 2);
      case Kind::capture:
        return capture(node.children[0]);
      default:
        return Value::undefined("a value was left out");
    }
  }

  Value look_up(const std::string& name) const {
    for (const Scope* scope = scope_.get(); scope != nullptr; scope = scope->parent.get()) {
      if (const auto found = scope->variables.find(name); found != scope->variables.end())
        return found->second;
    }
    if (find_global(name) != nullptr) return Value(Function{.name = name});
    return Value::undefined(fmt::format("'{}' is undefined", name));
  }

  Items operands(const Node& node) {
    Items items;
    items.reserve(node.children.size());
    for (const Node& child : node.children) items.push_back(evaluate(child));
    return items;
  }

  Value make_list(const Node& node) {
    return Value(operands(node), node.kind == Kind::list ? ListKind::list : ListKind::tuple);
  }

  Value make_dict(const Node& node) {
    const Items parts = operands(node);
    Entries entries;
    for (size_t i = 0; i < parts.size(); i += 2) add_entry(entries, parts[i], parts[i + 1]);
    return Value(std::move(entries));
  }

  Value apply(const Node& node) {
    const Items x = operands(node);
    if (node.kind == Kind::subscript) return get_item(x[0], x[1], budget_);
    if (node.kind == Kind::slice) return get_slice(x[0], x[1], x[2], x[3], budget_);
    if (node.kind == Kind::binary) return apply_operator(node.name, x[0], x[1], budget_);
    if (x[0].is_whole()) return apply_operator(node.name, Value::count(0), x[0], budget_);
    return Value(node.name == "-" ? -x[0].real() : x[0].real());
  }

  Value short_circuit(const Node& node) {
    Value left = operand(node, 0);
    return left.truth() == (node.name == "or") ? left : operand(node, 1);
  }

  Value compare(const Node& node) {
    Value left = operand(node, 0);
    for (size_t i = 1; i < node.children.size(); ++i) {
      Value right = operand(node.children[i], 0);
      if (!apply_comparison(node.children[i].name, left, right, budget_)) return Value(false);
      left = std::move(right);
    }
    return Value(true);
  }

  Value capture(const Node& block) {
    Rendering outer = std::exchange(output_, {});
    run_enclosed(block);
    return Value(std::exchange(output_, std::move(outer)).text);
  }

  Value invoke(const Node& node) {
    Call call{.self = operand(node, 0), .budget = &budget_};
    for (size_t i = 1; i < node.children.size(); ++i) {
      const Node& argument = node.children[i];
      if (argument.kind == Kind::named) {
        add_entry(call.keywords, Value::string(argument.name), operand(argument, 0));
      } else if (argument.kind == Kind::keywords) {
        const Value given = operand(argument, 0);
        if (!given.is(Type::dict)) fail_input("an argument after ** must be a dict");
        for (const auto& [key, value] : given.dict().entries) {
          if (!key.is(Type::text)) fail_input("keywords must be strings");
          add_entry(call.keywords, key, value);
        }
      } else {
        call.arguments.push_back(evaluate(argument));
      }
    }
    if (node.kind == Kind::filter) return call_filter(node.name, std::move(call));
    if (node.kind == Kind::test) return Value(call_test(node.name, std::move(call)));
    return call_function(std::move(call));
  }

  Value call_function(Call call) {
    const Function function = call.self.function();
    call.self = function.self;
    if (function.macro != nullptr) {
      std::shared_ptr<Scope> closure = function.closure.lock();
      if (!closure)
        fail_input("calling '{}' outside the block that defines it is not supported", function.name);
      return in_scope_below(std::move(closure), [&] { return run_macro(*function.macro, call); });
    }
    const Builtin* builtin =
        call.self.is_defined() ? find_method(call.self, function.name) : find_global(function.name);
    const Value result = call_builtin(*builtin, std::move(call));
    return function.name == "namespace" ? Value(&spaces_.emplace_back(result.dict())) : result;
  }

  Value run_macro(const Node& macro, const Call& call) {
    const Dict keywords{.entries = call.keywords};
    size_t bound = 0;
    for (size_t i = 0; i + 1 < macro.children.size(); ++i) {
      const Node& parameter = macro.children[i + 1];
      budget_.spend(1 + keywords.entries.size());
      const Value* given = i < call.arguments.size() ? &call.arguments[i] : keywords.find(parameter.name);
      Value value = given != nullptr ? *given : operand(parameter, 0);
      scope_->variables[parameter.name] = std::move(value);
      bound += given != nullptr ? 1 : 0;
    }
    if (bound < call.arguments.size() + call.keywords.size()) {
      fail_input("the macro '{}' got an argument that it does not name", macro.name);
    }
    return capture(macro.children[0]);
  }

  Budget budget_;
  std::deque<Dict> spaces_;
  std::shared_ptr<Scope> scope_;
  Rendering output_;
  int line_ = 1;
  int depth_ = 0;
};

void add_spelling_of(const Node& node, Spelling& spelling) {
  if (node.kind == Node::Kind::variable) spelling.variables.insert(node.name);
  if (node.kind == Node::Kind::attribute) spelling.strings.insert(node.name);
  if (node.value.is(Type::text)) spelling.strings.emplace(node.value.text().view());
  for (const Node& child : node.children) add_spelling_of(child, spelling);
}

}  // namespace

Template::Template(std::string_view source) : root_(std::make_shared<const Node>(parse(source))) {}

Rendering Template::render(Variables variables, int64_t max_steps) const {
  return Evaluator(std::move(variables), max_steps).render(*root_);
}

void Template::add_spelling(Spelling& spelling) const { add_spelling_of(*root_, spelling); }

}  // namespace shoal::jinja
