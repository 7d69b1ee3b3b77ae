#include "shoal/openai/chat.h"

#include <algorithm>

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

// The schema that an answer must keep, if any.
std::optional<Json> read_response_format(Parameters& parameters) {
  if (parameters.find("response_format") == nullptr) return std::nullopt;
  Parameters format = parameters.object("response_format");
  const Json& type = format.require("type");
  format.allow_only("type", {"text", "json_object", "json_schema"});
  if (type != "json_schema") {
    format.refuse_others();
    if (type == "text") return std::nullopt;
    return Json::object({{"type", "object"}});
  }
  Parameters wrapper = format.object("json_schema");
  const Json& schema = wrapper.require("schema");
  wrapper.text("name");
  wrapper.text("description");
  wrapper.flag("strict", true);  // the schema is enforced either way
  wrapper.refuse_others();
  format.refuse_others();
  return schema;
}

bool is_strict(const Json& tool) { return tool["function"].value("strict", Json()) == true; }

// A model that is free to call or not is held only to the parameters of strict tools.
Json with_strict_parameters(Json tools) {
  for (Json& tool : tools) {
    if (!is_strict(tool)) tool["function"]["parameters"] = Json::object();
  }
  return tools;
}

std::optional<Grammar> grammar_for(const Parameters& parameters, const ToolUse& use,
                                   const std::optional<Json>& schema, const ReplyOptions& reply) {
  const Thinking thinking{reply.reasoning, reply.format.thought};
  std::optional<Grammar> format;
  if (schema)
    format = parameters.blaming("response_format", [&] { return Grammar::json_schema(*schema, thinking); });
  const bool is_required = use.mode == ToolUse::Mode::required;
  if (use.mode == ToolUse::Mode::none ||
      !(is_required || schema || std::ranges::any_of(use.tools, is_strict)))
    return format;
  const Json tools = is_required ? use.tools : with_strict_parameters(use.tools);
  const CallChoice choice{tools, *reply.format.calls, use.several};
  return parameters.blaming("tools", [&] {
    if (is_required) return Grammar::calls(choice, thinking);
    return schema ? Grammar::calls_or_json(choice, *schema, thinking)
                  : Grammar::calls_or_text(choice, thinking);
  });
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
  const std::optional<Json> schema = read_response_format(parameters);
  parameters.refuse_others();
  ReplyOptions reply{.format = served_.codec.reply_format(),
                     .reasoning = served_.codec.reasoning_after(request.prompt),
                     .tools = std::make_shared<const Json>(use.tools)};
  if (use.mode == ToolUse::Mode::optional && reply.format.calls == nullptr) {
    parameters.refuse("tools",
                      "need a chat template that writes calls in a known format, such as --chat-template "
                      "chatml-tools, unless 'tool_choice' is \"required\", \"none\" or a function");
  }
  // A model that knows no format can still be led through one.
  if (reply.format.calls == nullptr) reply.format.calls = &call_format("Hermes");
  if (use.mode == ToolUse::Mode::none) reply.format.calls = nullptr;
  const std::optional<Grammar> grammar = grammar_for(parameters, use, schema, reply);
  if (grammar && parameters.flag("ignore_eos", false))
    parameters.refuse("ignore_eos", "cannot go with an enforced format or call");
  request.shown_tokens = special_markers(tokenizer, reply);

  const uint64_t id_seed = random_word();
  for (int64_t i = 0; i < job.answers_per_prompt; ++i) {
    if (grammar) request.constraint = vocabulary().constrain(*grammar);
    reply.id_seed = random_bits(id_seed, i);
    job.choices.push_back(
        {nth_answer(request, i),
         make_message_writer(tokenizer, {reply, job.streams, use.several, request.log_probs})});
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
