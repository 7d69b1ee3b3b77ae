#include "shoal/grammar/grammar.h"

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/grammar/schema.h"

namespace shoal {
namespace grammar {
namespace {

// Puts what may come before `answer` in front of it.
std::shared_ptr<const Rules> finish_reply(Rules rules, StateId answer, Reasoning reasoning) {
  constexpr std::string_view kGap = "[ \n]{0,2}";
  StateId start = rules.pattern(kGap, answer);
  if (reasoning != Reasoning::kNever) {
    const StateId thought = add_text_until(rules, kThinkClose, start);
    start = reasoning == Reasoning::kOpen
                ? thought
                : rules.pattern(kGap, rules.either(answer, rules.marker(kThinkOpen, thought)));
  }
  rules.finish(start);
  return std::make_shared<const Rules>(std::move(rules));
}

// Reads from the start of a call's object to the end of its arguments.
StateId add_named_arguments(Rules& rules, const Json& tools, std::string_view key, StateId next) {
  if (!tools.is_array() || tools.empty()) fail_input("a tool call cannot be required without `tools`");
  const Json no_parameters = {{"properties", Json::object()}};
  SchemaCompiler compiler(rules);
  std::vector<std::pair<std::string, StateId>> choices;
  for (const Json& tool : tools) {
    const Json& function = tool.contains("function") ? tool["function"] : tool;
    if (!function.contains("name") || !function["name"].is_string())
      fail_input("each tool needs a function name");
    const std::string name = quote_json(function["name"].get<std::string>());
    const bool has_parameters = function.contains("parameters") && !function["parameters"].is_null();
    const StateId arguments = compiler.compile(has_parameters ? function["parameters"] : no_parameters,
                                               kObject, fmt::format("parameters of tool {:.80}", name));
    choices.emplace_back(fmt::format(R"({{"name": {}, "{}": )", name, key), rules.call(arguments, next));
  }
  return rules.one_of(choices);
}

// Where a reader of calls starts.
struct CallStarts {
  StateId whole;
  StateId after_opener;
};

CallStarts add_hermes_calls(Rules& rules, const CallChoice& calls) {
  const StateId after = rules.link({kReturn});
  const StateId end = rules.pattern("}\n?", rules.marker(kHermesClose, after));
  const StateId inside = rules.pattern("\n?", add_named_arguments(rules, calls.tools, "arguments", end));
  const StateId call = rules.marker(kHermesOpen, inside);
  if (calls.several) rules.add_link(after, {rules.pattern("\n?", call)});
  return {call, inside};
}

// Always one, since Llama's templates refuse an answer with more.
CallStarts add_llama_call(Rules& rules, const CallChoice& calls) {
  const StateId call = add_named_arguments(rules, calls.tools, "parameters", rules.literal("}", kReturn));
  return {rules.either(call, rules.marker(kLlamaOpen, call)), call};
}

CallStarts add_mistral_calls(Rules& rules, const CallChoice& calls) {
  const StateId after = rules.literal("]", kReturn);
  const StateId end = rules.pattern(fmt::format(R"((, "id": "[a-zA-Z0-9]{{{}}}")?}})", kCallIdSize), after);
  const StateId call = add_named_arguments(rules, calls.tools, "arguments", end);
  if (calls.several) rules.add_link(after, {rules.pattern(", ?", call)});
  const StateId list = rules.pattern(" ?[[]", call);
  return {rules.marker(kMistralOpen, list), list};
}

CallStarts add_calls(Rules& rules, const CallChoice& calls) {
  if (calls.style == ToolStyle::kHermes) return add_hermes_calls(rules, calls);
  if (calls.style == ToolStyle::kLlama3) return add_llama_call(rules, calls);
  if (calls.style == ToolStyle::kMistral) return add_mistral_calls(rules, calls);
  fail_input(
      "the chat template writes no tool calls in the Hermes, Llama 3 or Mistral style; give one that does "
      "with --chat-template");
}

StateId add_json_answer(Rules& rules, const Json& schema) {
  return SchemaCompiler(rules).compile(schema, kAnyType, "JSON schema");
}

}  // namespace
}  // namespace grammar

Grammar Grammar::json_schema(const Json& schema, Reasoning reasoning) {
  grammar::Rules rules;
  const grammar::StateId answer = grammar::add_json_answer(rules, schema);
  return Grammar(grammar::finish_reply(std::move(rules), answer, reasoning));
}

Grammar Grammar::calls(const CallChoice& choice, Reasoning reasoning) {
  grammar::Rules rules;
  const grammar::StateId answer = grammar::add_calls(rules, choice).whole;
  return Grammar(grammar::finish_reply(std::move(rules), answer, reasoning));
}

Grammar Grammar::calls_or_json(const CallChoice& choice, const Json& schema, Reasoning reasoning) {
  grammar::Rules rules;
  const grammar::StateId calls = grammar::add_calls(rules, choice).whole;
  const grammar::StateId answer = rules.either(calls, grammar::add_json_answer(rules, schema));
  return Grammar(grammar::finish_reply(std::move(rules), answer, reasoning));
}

Grammar Grammar::calls_or_text(const CallChoice& choice, Reasoning reasoning) {
  grammar::Rules rules;
  const auto [whole, after_opener] = grammar::add_calls(rules, choice);
  grammar::StateId answer =
      grammar::add_text_until(rules, call_opener(choice.style), after_opener, /*may_return=*/true);
  // There, a brace at the start opens a call too.
  if (choice.style == ToolStyle::kLlama3)
    answer = rules.either(whole, grammar::add_text_not_starting(rules, answer, "{ \t\r\n"));
  return Grammar(grammar::finish_reply(std::move(rules), answer, reasoning));
}

}  // namespace shoal
