#include "shoal/openai/chat.h"

#include "shoal/base/hash.h"
#include "shoal/base/json.h"
#include "shoal/openai/message_writer.h"
#include "shoal/text/chat/settings.h"

namespace shoal::openai {
namespace {

// What `tools`, `tool_choice` and `parallel_tool_calls` come to.
struct ToolUse {
  enum class Mode : uint8_t { none, optional, required };

  Mode mode = Mode::none;
  Json tools;  // those that may be called, in OpenAI's shape
  bool several = true;
};

// As in training data, the list may be a string of JSON and its functions may be bare.
Json read_tools(Parameters& parameters) {
  const Json* given = parameters.find("tools");
  Json tools = given != nullptr ? *given : Json::array();
  if (tools.is_string())
    tools = parameters.blaming("tools", [&] { return parse_within_limits(tools.get<std::string>(), "it"); });
  if (!tools.is_array()) parameters.refuse_value("tools", "a list", tools);
  for (Json& tool : tools) {
    const Json function = tool.contains("function") ? tool["function"] : tool;
    if (!function.contains("name") || !function["name"].is_string() ||
        (tool.contains("type") && tool["type"] != "function")) {
      parameters.refuse_value("tools", "made of functions that have a name", tool);
    }
    tool = {{"type", "function"}, {"function", function}};
  }
  return tools;
}

Json named_tool(Parameters choice, const Json& tools) {
  choice.allow_only("type", {"function"});
  Parameters function = choice.object("function");
  const Json& name = function.require("name");
  choice.refuse_others();
  for (const Json& tool : tools) {
    if (tool["function"]["name"] == name) return tool;
  }
  function.refuse_value("name", "the name of one of 'tools'", name);
}

ToolUse read_tool_use(Parameters& parameters) {
  ToolUse use{ToolUse::Mode::required, read_tools(parameters), parameters.flag("parallel_tool_calls", true)};
  const Json* choice = parameters.find("tool_choice");
  if (choice != nullptr && choice->is_object())
    return {use.mode, Json::array({named_tool(parameters.object("tool_choice"), use.tools)}), false};
  parameters.allow_only("tool_choice", {"none", "auto", "required"});
  const std::string word = parameters.text("tool_choice").value_or("auto");
  if (word == "required" && use.tools.empty()) parameters.refuse("tool_choice", "\"required\" needs 'tools'");
  if (word == "auto") use.mode = ToolUse::Mode::optional;
  if (word == "none" || use.tools.empty()) use.mode = ToolUse::Mode::none;
  return use;
}

// Nothing guides a model that is free to call or not.
void check_optional_calls(const Parameters& parameters, const ToolUse& use, ToolStyle style,
                          bool has_format) {
  constexpr std::string_view kAdvice = "unless 'tool_choice' is \"required\", \"none\" or a function";
  if (style == ToolStyle::kNone) {
    parameters.refuse("tools", fmt::format("need a chat template that writes calls in the Hermes, Llama 3 or "
                                           "Mistral style, {}",
                                           kAdvice));
  }
  if (has_format) parameters.refuse("response_format", fmt::format("cannot go with 'tools' {}", kAdvice));
  for (const Json& tool : use.tools) {
    if (tool["function"].value("strict", Json()) == true)
      parameters.refuse("tools", fmt::format("cannot be \"strict\" {}", kAdvice));
  }
}

std::optional<Grammar> read_response_format(Parameters& parameters, Reasoning reasoning) {
  if (parameters.find("response_format") == nullptr) return std::nullopt;
  Parameters format = parameters.object("response_format");
  const Json& type = format.require("type");
  format.allow_only("type", {"text", "json_object", "json_schema"});
  if (type != "json_schema") {
    format.refuse_others();
    return type == "text" ? std::nullopt : std::optional(Grammar::json_object(reasoning));
  }
  Parameters wrapper = format.object("json_schema");
  const Json& schema = wrapper.require("schema");
  wrapper.text("name");
  wrapper.text("description");
  wrapper.flag("strict", true);  // the schema is enforced either way
  wrapper.refuse_others();
  format.refuse_others();
  return parameters.blaming("response_format", [&] { return Grammar::json_schema(schema, reasoning); });
}

void read_lengths_and_scores(Parameters& parameters, int64_t default_tokens, Request& request) {
  const std::optional<int64_t> older = parameters.integer("max_tokens", 1, INT32_MAX);
  const std::optional<int64_t> newer = parameters.integer("max_completion_tokens", 1, INT32_MAX);
  if (older && newer && older != newer)
    parameters.refuse("max_tokens", "differs from 'max_completion_tokens'");
  request.max_tokens = newer.value_or(older.value_or(default_tokens));
  request.log_probs = parameters.flag("logprobs", false);
  request.alternatives = parameters.integer("top_logprobs", 0, kMostAlternatives).value_or(0);
  if (request.alternatives > 0 && !request.log_probs)
    parameters.refuse("top_logprobs", "needs 'logprobs': true");
}

Reasoning reasoning_after(std::span<const int32_t> prompt, const Tokenizer& tokenizer) {
  constexpr size_t kTailTokens = 32;
  return find_reasoning(tokenizer,
                        tokenizer.decode(prompt.last(std::min(prompt.size(), kTailTokens)), false));
}

}  // namespace

std::vector<int32_t> read_chat_prompt(Parameters& parameters, const TextCodec& codec) {
  const Json& messages = parameters.require("messages");
  if (!codec.has_template()) {
    parameters.refuse("messages",
                      fmt::format("need a chat template, and this model has none; use {}, or start "
                                  "with --chat-template",
                                  kCompletionRoute));
  }
  const Json* tools = read_tools(parameters).empty() ? nullptr : parameters.find("tools");
  Parameters kwargs = parameters.object("chat_template_kwargs");
  TemplateArgs args;
  for (const std::string& name : kwargs.names()) {
    parameters.blaming("chat_template_kwargs", [&] { chat::check_argument_name(name); });
    const Json* value = kwargs.find(name);
    args[name] = value != nullptr ? dump_json(*value) : "null";
  }
  return parameters.blaming(
      "messages", [&] { return codec.encode_prompt(messages, tools != nullptr ? *tools : Json(), args); });
}

Job ChatReader::read(Parameters& parameters) const {
  Job job{.id_prefix = "chatcmpl-"};
  Request request = read_shared_parameters(parameters, served_, job);
  job.object = job.streams ? "chat.completion.chunk" : "chat.completion";
  read_lengths_and_scores(parameters, served_.defaults.max_tokens, request);
  parameters.allow_only("store", {false});
  parameters.allow_only("service_tier", {"auto", "default"});
  parameters.allow_only("modalities", {Json::array({"text"})});
  request.prompt = read_chat_prompt(parameters, served_.codec);
  check_prompt(request, served_, "messages");

  const Tokenizer& tokenizer = served_.codec.tokenizer();
  const ToolUse use = read_tool_use(parameters);
  ReplyOptions reply{.reasoning = reasoning_after(request.prompt, tokenizer)};
  std::optional<Grammar> grammar = read_response_format(parameters, reply.reasoning);
  parameters.refuse_others();
  if (use.mode == ToolUse::Mode::optional) check_optional_calls(parameters, use, style_, grammar.has_value());
  // A model that knows no style can still be led through one.
  if (use.mode != ToolUse::Mode::none) reply.style = style_ == ToolStyle::kNone ? ToolStyle::kHermes : style_;
  if (use.mode == ToolUse::Mode::required) {
    grammar = parameters.blaming(
        "tools", [&] { return Grammar::tool_calls(use.tools, reply.style, use.several, reply.reasoning); });
  }
  if (grammar && request.ignore_eos)
    parameters.refuse("ignore_eos", "cannot go with an enforced format or call");
  request.keep_special_tokens = reply.style != ToolStyle::kNone || reply.reasoning != Reasoning::kNever;

  const uint64_t id_seed = random_word();
  for (int64_t i = 0; i < job.answers_per_prompt; ++i) {
    if (grammar) request.constraint = vocabulary().constrain(*grammar);
    reply.id_seed = random_bits(id_seed, i);
    job.choices.push_back({nth_answer(request, i),
                           make_message_writer(tokenizer, {reply, job.streams, use.several, request.log_probs,
                                                           request.keep_special_tokens})});
  }
  return job;
}

const GrammarVocabulary& ChatReader::vocabulary() const {
  std::call_once(has_vocabulary_, [&] {
    vocabulary_ = std::make_unique<GrammarVocabulary>(served_.codec.tokenizer(), served_.codec.stop_tokens());
  });
  return *vocabulary_;
}

}  // namespace shoal::openai
