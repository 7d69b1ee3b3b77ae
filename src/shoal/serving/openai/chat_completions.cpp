#include "shoal/serving/openai/chat_completions.h"

#include "shoal/serving/openai/chat_choice.h"
#include "shoal/serving/shared_parameters.h"
#include "shoal/text/chat/messages.h"

namespace shoal::serving {
namespace {

// As in training data, the list may be a string of JSON and its functions may be bare.
void read_functions(Parameters& parameters, const std::string& name, ChatRequest& chat) {
  const Json* given = parameters.find(name);
  if (given == nullptr) return;
  const Json tools = blaming(name, [&] {
    if (given->is_string()) check_json_limits(given->get_ref<const std::string&>(), "it");
    return chat::standard_tools(*given);
  });
  for (const Json& tool : tools) {
    if (tool["type"] != "function" || !member(member(tool, "function"), "name").is_string())
      parameters.refuse_value(name, "made of functions that have a name", tool);
  }
  if (!tools.empty()) chat.tools = chat.use.callable = tools;
}

void read_chat_tool_choice(Parameters& parameters, ToolUse& use) {
  use.several = parameters.flag("parallel_tool_calls", true);
  if (!member(parameters.json(), "tool_choice").is_object()) {
    use.set_mode(parameters.text("tool_choice").value_or("auto"), "tool_choice");
    return;
  }
  Parameters choice = parameters.object("tool_choice");
  choice.allow_only("type", {"function", "allowed_tools"});
  if (choice.text("type") == "allowed_tools") {
    Parameters allowed = choice.object("allowed_tools");
    std::vector<std::string> names;
    for (Parameters& tool : allowed.objects("tools"))
      names.push_back(tool.object("function").require_text("name"));
    use.allow_only(names, "tool_choice.allowed_tools.tools");
    use.set_mode(allowed.require_text("mode"), "tool_choice.allowed_tools.mode");
  } else {
    use.force(choice.object("function").require_text("name"), "tool_choice.function.name");
  }
  choice.refuse_others();
}

// The older form of `tool_choice`.
void read_function_call(Parameters& parameters, ToolUse& use) {
  use.several = false;
  if (member(parameters.json(), "function_call").is_object()) {
    use.force(parameters.object("function_call").require_text("name"), "function_call.name");
  } else {
    use.set_mode(parameters.text("function_call").value_or("auto"), "function_call");
  }
}

void read_lengths_and_scores(Parameters& parameters, Request& request) {
  const Json* older = parameters.find("max_tokens");
  const Json* newer = parameters.find("max_completion_tokens");
  if (older != nullptr && newer != nullptr && *older != *newer)
    parameters.refuse("max_tokens", "differs from 'max_completion_tokens'");
  read_max_tokens(parameters, older != nullptr ? "max_tokens" : "max_completion_tokens", 1, request);
  request.log_probs = parameters.flag("logprobs", false);
  request.alternatives = parameters.integer("top_logprobs", 0, kMostAlternatives).value_or(0);
  if (request.alternatives > 0 && !request.log_probs)
    parameters.refuse("top_logprobs", "needs 'logprobs': true");
}

}  // namespace

std::optional<Json> read_answer_format(Parameters format, const std::string& wrapper) {
  if (format.json().empty()) return std::nullopt;
  format.allow_only("type", {"text", "json_object", "json_schema"});
  const std::string type = format.require_text("type");
  std::optional<Json> schema;
  if (type == "json_object") schema.emplace(Json::object({{"type", "object"}}));
  if (type == "json_schema") {
    Parameters inner = format.object(wrapper);
    Parameters& holder = wrapper.empty() ? format : inner;
    schema.emplace(holder.require("schema"));
    holder.accept({"name", "description", "strict"});  // the schema is enforced either way
    holder.refuse_others();
  }
  format.refuse_others();
  return schema;
}

ChatRequest read_conversation(Parameters& parameters) {
  ChatRequest chat;
  chat.messages = parameters.require("messages");
  chat.effort = read_effort(parameters, "reasoning_effort");
  chat.verbosity = parameters.text("verbosity").value_or("");
  chat.schema_name = "response_format";
  if (parameters.has("functions")) {
    if (parameters.has("tools")) parameters.refuse("functions", "cannot go with 'tools'");
    read_functions(parameters, "functions", chat);
    read_function_call(parameters, chat.use);
  } else {
    read_functions(parameters, "tools", chat);
    read_chat_tool_choice(parameters, chat.use);
  }
  read_template_parameters(parameters, chat);
  return chat;
}

void read_chat_completion(Parameters& parameters, Job& job) {
  Request request = read_shared_parameters(parameters, job);
  Envelope envelope =
      read_envelope(parameters, job, "chatcmpl-", job.streams ? "chat.completion.chunk" : "chat.completion");
  read_lengths_and_scores(parameters, request);
  parameters.accept({"store", "prediction"});
  parameters.allow_only("modalities", {Json::array({"text"})});
  ChatRequest chat = read_conversation(parameters);
  chat.answer = std::move(request);
  chat.schema = read_answer_format(parameters.object("response_format"), "json_schema");
  parameters.refuse_others();

  std::vector<std::unique_ptr<ChoiceWriter>> choices;
  for (ReplyReader& reader : add_chat(job, chat)) {
    choices.push_back(make_chat_choice(job.model->codec.tokenizer(), std::move(reader),
                                       {job.streams, chat.answer.log_probs, parameters.has("functions")}));
  }
  job.writer = make_choices_writer(std::move(envelope), std::move(choices));
}

}  // namespace shoal::serving
