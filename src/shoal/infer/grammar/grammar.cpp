#include "shoal/infer/grammar/grammar.h"

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/infer/grammar/schema.h"

namespace shoal {
namespace grammar {
namespace {

// Puts what may come before `answer` in front of it.
std::shared_ptr<const Rules> finish_reply(Rules rules, StateId answer, Reasoning reasoning) {
  constexpr std::string_view kGap = "[ \n]{0,2}";
  StateId start = rules.pattern(kGap, answer);
  if (reasoning != Reasoning::kNever) {
    const StateId thought = add_text_until(rules, kThinkClose, start);
    start = reasoning == Reasoning::kOpen ? thought : rules.pattern(kGap, rules.either(answer, rules.marker(kThinkOpen, thought)));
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
    if (!function.contains("name") || !function["name"].is_string()) fail_input("each tool needs a function name");
    const std::string name = quote_json(function["name"].get<std::string>());
    const bool has_parameters = function.contains("parameters") && !function["parameters"].is_null();
    const StateId arguments = compiler.compile(has_parameters ? function["parameters"] : no_parameters, kObject,
                                               fmt::format("parameters of tool {:.80}", name));
    choices.emplace_back(fmt::format(R"({{"name": {}, "{}": )", name, key), rules.call(arguments, next));
  }
  return rules.one_of(choices);
}

StateId add_hermes_calls(Rules& rules, const Json& tools, bool several) {
  const StateId after = rules.link({kReturn});
  const StateId end = rules.pattern("}\n?", rules.marker(kHermesClose, after));
  const StateId call = rules.marker(kHermesOpen, rules.pattern("\n?", add_named_arguments(rules, tools, "arguments", end)));
  if (several) rules.add_link(after, {rules.pattern("\n?", call)});
  return call;
}

// Always one, since Llama's templates refuse an answer with more.
StateId add_llama_call(Rules& rules, const Json& tools) {
  const StateId call = add_named_arguments(rules, tools, "parameters", rules.literal("}", kReturn));
  return rules.either(call, rules.marker(kLlamaOpen, call));
}

StateId add_mistral_calls(Rules& rules, const Json& tools, bool several) {
  const StateId after = rules.literal("]", kReturn);
  const StateId end = rules.pattern(fmt::format(R"((, "id": "[a-zA-Z0-9]{{{}}}")?}})", kCallIdSize), after);
  const StateId call = add_named_arguments(rules, tools, "arguments", end);
  if (several) rules.add_link(after, {rules.pattern(", ?", call)});
  return rules.marker(kMistralOpen, rules.pattern(" ?[[]", call));
}

StateId add_calls(Rules& rules, const Json& tools, ToolStyle style, bool several) {
  if (style == ToolStyle::kHermes) return add_hermes_calls(rules, tools, several);
  if (style == ToolStyle::kLlama3) return add_llama_call(rules, tools);
  if (style == ToolStyle::kMistral) return add_mistral_calls(rules, tools, several);
  fail_input("the chat template writes no tool calls in the Hermes, Llama 3 or Mistral style; give one that does with --chat-template");
}

}  // namespace
}  // namespace grammar

Grammar Grammar::json_object(Reasoning reasoning) { return json_schema({{"type", "object"}}, reasoning); }

Grammar Grammar::json_schema(const Json& schema, Reasoning reasoning) {
  grammar::Rules rules;
  const grammar::StateId value = grammar::SchemaCompiler(rules).compile(schema, grammar::kAnyType, "JSON schema");
  return Grammar(grammar::finish_reply(std::move(rules), value, reasoning));
}

Grammar Grammar::tool_calls(const Json& tools, ToolStyle style, bool several, Reasoning reasoning) {
  grammar::Rules rules;
  const grammar::StateId calls = grammar::add_calls(rules, tools, style, several);
  return Grammar(grammar::finish_reply(std::move(rules), calls, reasoning));
}

}  // namespace shoal
