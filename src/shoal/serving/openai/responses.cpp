#include "shoal/serving/openai/responses.h"

#include <algorithm>

#include "shoal/serving/chat_prompt.h"
#include "shoal/serving/openai/chat_completions.h"
#include "shoal/serving/openai/response_writer.h"
#include "shoal/serving/shared_parameters.h"
#include "shoal/serving/transcript.h"

namespace shoal::serving {
namespace {

// Of a tool, or of a call of one.
std::string name_for_model(Parameters& named, const std::string& name_space) {
  return (name_space.empty() ? "" : name_space + "__") + named.require_text("name");
}

void add_item_to(Transcript& transcript, Parameters& item) {
  const std::string type = item.text("type").value_or("message");
  if (type == "message") {
    item.allow_only("role", {"user", "assistant", "system", "developer"});
    item.require("content");
    transcript.add_text(item.require_text("role"), read_text_parts(item, "content"));
  } else if (type == "reasoning") {
    const std::string text = read_text_parts(item, "content");
    transcript.add_reasoning(text.empty() ? read_text_parts(item, "summary") : text);
  } else if (type == "function_call" || type == "custom_tool_call") {
    transcript.add_call(item.require_text("call_id"),
                        name_for_model(item, item.text("namespace").value_or("")),
                        type == "function_call" ? item.require("arguments")
                                                : Json::object({{"input", item.require("input")}}));
  } else if (type == "function_call_output" || type == "custom_tool_call_output") {
    transcript.add_result(item.text("call_id").value_or(""), read_text_parts(item, "output"));
  } else {
    refuse_part(item);
  }
}

Json parse_stored(const std::string& text, Job& job) {
  job.memory.grow(bytes_to_read(text));
  return parse_json(text, "a stored response");
}

class ResponseReader {
 public:
  ResponseReader(Parameters& parameters, Job& job, ResponseStore& store)
      : parameters_(parameters), job_(job), store_(store) {
    chat.messages_name = "input";
    chat.schema_name = "text.format";
    read_input();
    for (Parameters& tool : parameters.objects("tools")) read_tool(tool, "");
    read_tool_choice();
    read_reasoning();
    Parameters text = parameters.object("text");
    chat.schema = read_answer_format(text.object("format"), "");
    chat.verbosity = text.text("verbosity").value_or("");
    text.refuse_others();
    read_template_parameters(parameters, chat);
    // Nothing is ever cut from a prompt: one that is too long is refused, whatever `truncation` says.
    parameters.accept({"truncation"});
  }

  ChatRequest chat;
  ResponseOptions options;
  Json items = Json::array();  // of the whole conversation

 private:
  void read_input() {
    Transcript transcript;
    transcript.add_text("system", parameters_.text("instructions").value_or(""));
    if (const std::optional<std::string> id = parameters_.text("previous_response_id")) add_previous(*id);
    for (const Json& item : items) {
      Parameters stored(item);
      add_item_to(transcript, stored);
    }
    if (member(parameters_.json(), "input").is_string()) {
      items.push_back({{"role", "user"}, {"content", parameters_.require("input")}});
      transcript.add_text("user", items.back()["content"]);
    } else {
      for (Parameters& item : parameters_.objects("input")) add_given(item, transcript);
    }
    chat.messages = transcript.take();
    if (chat.messages.empty()) parameters_.refuse("input", "is required");
  }

  void add_given(Parameters& item, Transcript& transcript) {
    const bool is_reference =
        item.text("type").value_or(item.has("role") ? "" : "item_reference") == "item_reference";
    items.push_back(is_reference ? referred_by(item) : item.json());
    Parameters referred(items.back());
    add_item_to(transcript, is_reference ? referred : item);
    const Json& status = member(item.json(), "status");
    chat.continues =
        member(item.json(), "role") == "assistant" && (status == "incomplete" || status == "in_progress");
  }

  void add_previous(const std::string& id) {
    const std::shared_ptr<const StoredResponse> previous = store_.find(job_.caller, id);
    if (!previous) {
      throw ParameterError(
          "previous_response_id",
          fmt::format("'previous_response_id' {:.100} is not among the recent responses that this "
                      "server keeps; send the whole conversation as 'input'",
                      id),
          "previous_response_not_found");
    }
    items = parse_stored(previous->input, job_);
    Json response = parse_stored(previous->response, job_);
    for (Json& item : response["output"]) items.push_back(std::move(item));
  }

  Json referred_by(Parameters& reference) {
    const std::string id = reference.require_text("id");
    if (const auto stored = store_.find(job_.caller, response_of_item(id))) {
      Json response = parse_json(stored->response, "a stored response");
      for (Json& item : response["output"]) {
        if (item["id"] != id) continue;
        job_.memory.grow(bytes_to_read(dump_json(item)));
        return std::move(item);
      }
    }
    reference.refuse("id", "is not of an item among the recent responses that this server keeps");
  }

  static Json custom_parameters(Parameters format) {
    Json input = {{"type", "string"}};
    format.allow_only("type", {"text", "grammar"});
    if (format.text("type") == "grammar") {
      format.allow_only("syntax", {"regex"});
      input["pattern"] = fmt::format("^(?:{})$", format.require_text("definition"));
    }
    return {{"type", "object"}, {"properties", {{"input", input}}}, {"required", {"input"}}};
  }

  void read_tool(Parameters& tool, const std::string& name_space) {
    const std::string type = tool.require_text("type");
    if (type == "namespace" && name_space.empty()) {
      const std::string name = tool.require_text("name");
      for (Parameters& inner : tool.objects("tools")) read_tool(inner, name);
      return;
    }
    if (type != "function" && type != "custom") {
      tool.refuse("type",
                  fmt::format("is {:.100}, a hosted or built-in tool, which this server does not have; "
                              "it takes function and custom tools",
                              quote_json(type)));
    }
    const bool is_custom = type == "custom";
    const std::string name = name_for_model(tool, name_space);
    options.tools[name] = {tool.require_text("name"), name_space, is_custom};
    chat.add_tool(name, member(tool.json(), "description"),
                  is_custom ? custom_parameters(tool.object("format")) : member(tool.json(), "parameters"),
                  is_custom || tool.flag("strict", false));
  }

  void read_tool_choice() {
    ToolUse& use = chat.use;
    use.is_enforced = true;
    use.several = parameters_.flag("parallel_tool_calls", true);
    if (!member(parameters_.json(), "tool_choice").is_object()) {
      use.set_mode(parameters_.text("tool_choice").value_or("auto"), "tool_choice");
      return;
    }
    const auto name_of = [](Parameters& tool) {
      return name_for_model(tool, tool.text("namespace").value_or(""));
    };
    Parameters choice = parameters_.object("tool_choice");
    choice.allow_only("type", {"function", "custom", "allowed_tools"});
    if (choice.text("type") == "allowed_tools") {
      std::vector<std::string> names;
      for (Parameters& tool : choice.objects("tools")) names.push_back(name_of(tool));
      use.allow_only(names, "tool_choice.tools");
      use.set_mode(choice.require_text("mode"), "tool_choice.mode");
    } else {
      use.force(name_of(choice), "tool_choice.name");
    }
    choice.refuse_others();
  }

  void read_reasoning() {
    Parameters reasoning = parameters_.object("reasoning");
    chat.effort = read_effort(reasoning, "effort");
    options.summarizes = reasoning.has("summary") || reasoning.has("generate_summary");
    reasoning.accept({"summary", "generate_summary", "context"});
    reasoning.allow_only("mode", {"standard"});
    reasoning.refuse_others();
  }

  Parameters& parameters_;
  Job& job_;
  ResponseStore& store_;
};

std::string echo_of(const Parameters& parameters, const Job& job, const Sampling& sampling) {
  Json echo = {{"model", job.model->name},
               {"instructions", nullptr},
               {"max_output_tokens", nullptr},
               {"metadata", Json::object()},
               {"parallel_tool_calls", true},
               {"previous_response_id", nullptr},
               {"reasoning", nullptr},
               {"store", true},
               {"temperature", sampling.temperature},
               {"text", {{"format", {{"type", "text"}}}}},
               {"tool_choice", "auto"},
               {"tools", Json::array()},
               {"top_p", sampling.top_p},
               {"truncation", "disabled"}};
  for (const auto& [name, value] : echo.items()) {
    if (name != "model" && parameters.has(name)) value = parameters.json()[name];
  }
  return dump_json(echo);
}

}  // namespace

void read_response_request(Parameters& parameters, Job& job, const std::shared_ptr<ResponseStore>& store) {
  ResponseReader reader(parameters, job, *store);
  Request& request = reader.chat.answer = read_shared_parameters(parameters, job);
  read_max_tokens(parameters, "max_output_tokens", 1, request);
  parameters.accept({"stream_options", "max_tool_calls", "client_metadata"});
  parameters.allow_only("background", {false});
  parameters.allow_only("top_logprobs", {0});
  if (const Json* include = parameters.find("include");
      include != nullptr && std::ranges::count(*include, Json("message.output_text.logprobs")) > 0)
    parameters.refuse("include", "cannot have log-probabilities here; /v1/chat/completions gives them");
  ResponseOptions& options = reader.options;
  if (parameters.flag("store", true)) {
    options.store = store;
    options.caller = job.caller;
    options.input = dump_json(reader.items);
  }
  parameters.refuse_others();
  options.streams = job.streams;
  options.echo = echo_of(parameters, job, request.sampling);
  job.writer = make_response_writer(std::move(add_chat(job, reader.chat, true).front()), std::move(options));
}

Json count_input_tokens(Parameters& parameters, Job& job, ResponseStore& store) {
  const ResponseReader reader(parameters, job, store);
  parameters.refuse_others();
  return {{"object", "response.input_tokens"},
          {"input_tokens", chat_prompt(reader.chat, job.model->codec).ids.size()}};
}

}  // namespace shoal::serving
