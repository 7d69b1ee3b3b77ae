#include "shoal/grammar/grammar.h"

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/grammar/matcher.h"
#include "shoal/grammar/schema.h"
#include "shoal/text/call_scanner.h"

namespace shoal {
namespace grammar {
namespace {

// Puts what may come before `answer` in front of it.
std::shared_ptr<Matcher> finish_reply(Rules rules, StateId answer, const Thinking& thinking) {
  const ThoughtFormat& format = *thinking.format;
  const std::string_view gap = format.has_channels() ? "" : "[ \n]{0,2}";
  StateId start = rules.pattern(gap, answer);
  if (thinking.reasoning != Reasoning::kNever) {
    const StateId thought = add_text_until(rules, format.close, rules.marker(format.next_message, start));
    start = thinking.reasoning == Reasoning::kOpen
                ? thought
                : rules.pattern(gap, rules.either(answer, rules.marker(format.open, thought)));
  }
  rules.finish(start);
  return std::make_shared<Matcher>(std::move(rules));
}

using NamedStates = std::vector<std::pair<std::string, StateId>>;

// Each tool's name as the format writes it, and what reads from there to the end of its arguments.
NamedStates add_tools(Rules& rules, const CallChoice& calls, StateId next) {
  if (!calls.tools.is_array() || calls.tools.empty())
    fail_input("a tool call cannot be required without `tools`");
  const CallFormat& format = calls.format;
  const Json no_parameters = {{"properties", Json::object()}};
  SchemaCompiler compiler(rules, &format);
  NamedStates tools;
  for (const Json& tool : calls.tools) {
    const Json& function = tool.contains("function") ? tool["function"] : tool;
    if (!function.contains("name") || !function["name"].is_string())
      fail_input("each tool needs a function name");
    const std::string name = function["name"];
    const bool is_quoted = format.syntax == CallFormat::Syntax::kObject;
    if (!is_quoted && !is_bare_name(name, format.after_name))
      fail_input("the name {:.80} cannot be written in the {} format", quote_json(name), format.name);
    const bool has_parameters = function.contains("parameters") && !function["parameters"].is_null();
    const StateId arguments =
        compiler.compile(has_parameters ? function["parameters"] : no_parameters, kObject,
                         fmt::format("parameters of tool {:.80}", quote_json(name)));
    tools.emplace_back(is_quoted ? quote_json(name) : name,
                       rules.loose(format.after_name, rules.call(arguments, next)));
  }
  return tools;
}

// The header names the tool, and so decides what the body may be.
StateId add_call_message(Rules& rules, const CallFormat& format, NamedStates tools) {
  for (auto& [name, state] : tools) {
    if (!format.has_name_in_block()) break;
    const StateId call = rules.marker(format.call_open, rules.literal(name, state));
    state = rules.marker(format.opener, rules.loose(format.list_open, call));
  }
  const StateId message = rules.add_state();
  for (const auto& [before, after] : format.headers) {
    if (before.empty()) continue;
    NamedStates headers = tools;
    for (auto& [name, state] : headers) state = rules.marker(after, state);
    rules.add_link(message, {rules.marker(before, rules.one_of(headers))});
  }
  return message;
}

// Where a reader of calls starts.
struct CallStarts {
  StateId whole;
  StateId after_opener;  // kNoState for a format with headers
};

CallStarts add_calls(Rules& rules, const CallChoice& calls, const ThoughtFormat& thought) {
  const CallFormat& format = calls.format;
  const CallFormat::Repeat repeat = calls.several ? format.repeat : CallFormat::Repeat::kNever;
  // Some templates end each block with its separator.
  const bool may_trail = format.repeat == CallFormat::Repeat::kNewBlock;
  const StateId after_block = rules.link({rules.loose(may_trail ? format.separator : "", kReturn)});
  const StateId after_call =
      rules.link({rules.loose(format.list_close, rules.marker(format.closer, after_block))});
  StateId end = rules.loose(format.call_close, after_call);
  if (format.may_have_id)
    end = rules.pattern(fmt::format(R"((, "id": "[a-zA-Z0-9]{{{}}}")?)", kCallIdSize), end);
  const NamedStates tools = add_tools(rules, calls, end);

  if (format.has_header()) {
    const StateId message = add_call_message(rules, format, tools);
    if (repeat != CallFormat::Repeat::kNever)
      rules.add_link(after_block, {rules.marker(thought.close, rules.marker(thought.next_message, message))});
    return {message, kNoState};
  }
  const StateId call = rules.marker(format.call_open, rules.one_of(tools));
  const StateId inside = rules.loose(format.list_open, call);
  const StateId block = rules.marker(format.opener, inside);
  if (repeat == CallFormat::Repeat::kSameBlock)
    rules.add_link(after_call, {rules.loose(format.separator, call)});
  if (repeat == CallFormat::Repeat::kNewBlock)
    rules.add_link(after_block, {rules.loose(format.separator, block)});
  return {format.may_be_bare ? rules.either(call, block) : block, inside};
}

StateId add_json_answer(Rules& rules, const Json& schema, const ThoughtFormat& thought) {
  return rules.marker(thought.answer, SchemaCompiler(rules).compile(schema, kAnyType, "JSON schema"));
}

StateId add_text_or_calls(Rules& rules, const CallChoice& choice, const ThoughtFormat& thought) {
  const auto [whole, after_opener] = add_calls(rules, choice, thought);
  if (choice.format.has_header()) {
    const StateId calls = rules.marker(thought.next_message, whole);
    const StateId text = add_text_until(rules, thought.close, calls, /*may_return=*/true);
    return rules.either(whole,
                        rules.either(rules.marker(thought.answer, text), rules.marker(thought.aside, text)));
  }
  const StateId text = add_text_until(rules, choice.format.opener, after_opener, /*may_return=*/true);
  // There, a brace at the start opens a call too.
  return choice.format.may_be_bare ? rules.either(whole, add_text_not_starting(rules, text, "{ \t\r\n"))
                                   : text;
}

}  // namespace
}  // namespace grammar

Grammar Grammar::json_schema(const Json& schema, const Thinking& thinking) {
  grammar::Rules rules;
  const grammar::StateId answer = grammar::add_json_answer(rules, schema, *thinking.format);
  return Grammar(grammar::finish_reply(std::move(rules), answer, thinking));
}

Grammar Grammar::calls(const CallChoice& choice, const Thinking& thinking) {
  grammar::Rules rules;
  const grammar::StateId answer = grammar::add_calls(rules, choice, *thinking.format).whole;
  return Grammar(grammar::finish_reply(std::move(rules), answer, thinking));
}

Grammar Grammar::calls_or_json(const CallChoice& choice, const Json& schema, const Thinking& thinking) {
  grammar::Rules rules;
  const grammar::StateId calls = grammar::add_calls(rules, choice, *thinking.format).whole;
  const grammar::StateId answer =
      rules.either(calls, grammar::add_json_answer(rules, schema, *thinking.format));
  return Grammar(grammar::finish_reply(std::move(rules), answer, thinking));
}

Grammar Grammar::calls_or_text(const CallChoice& choice, const Thinking& thinking) {
  grammar::Rules rules;
  const grammar::StateId answer = grammar::add_text_or_calls(rules, choice, *thinking.format);
  return Grammar(grammar::finish_reply(std::move(rules), answer, thinking));
}

}  // namespace shoal
