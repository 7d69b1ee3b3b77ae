#include "shoal/serving/anthropic/messages.h"

#include "shoal/serving/anthropic/message_writer.h"
#include "shoal/serving/chat_prompt.h"
#include "shoal/serving/shared_parameters.h"
#include "shoal/serving/transcript.h"

namespace shoal::serving {
namespace {

void add_block_to(Transcript& transcript, const std::string& role, Parameters& block) {
  const std::string type = block.require_text("type");
  if (type == "text") {
    transcript.add_text(role, block.require_text("text"));
  } else if (type == "thinking") {
    const std::string shown = block.text("thinking").value_or("");
    const std::string signature = block.text("signature").value_or("");
    transcript.add_reasoning(
        shown.empty() && signature.starts_with(kSignature) ? signature.substr(kSignature.size()) : shown);
  } else if (type == "tool_use") {
    transcript.add_call(block.require_text("id"), block.require_text("name"), block.object("input").json());
  } else if (type == "tool_result") {
    transcript.add_result(
        block.require_text("tool_use_id"),
        (block.flag("is_error", false) ? "Error: " : "") + read_text_parts(block, "content"));
  } else if (type != "redacted_thinking") {  // another model's, which only its maker can read
    refuse_part(block);
  }
}

// Claude Code's first line is for Anthropic's accounts. It changes with each request, so no prefix would be
// reused.
std::string without_billing_line(const std::string& system) {
  if (!system.starts_with("x-anthropic-billing-header:")) return system;
  const size_t end = system.find('\n');
  return end == std::string::npos ? "" : system.substr(end + 1);
}

void read_turns(Parameters& parameters, ChatRequest& chat) {
  Transcript transcript;
  transcript.add_text("system", without_billing_line(read_text_parts(parameters, "system")));
  parameters.require("messages");
  for (Parameters& message : parameters.objects("messages")) {
    message.allow_only("role", {"user", "assistant", "system"});
    const std::string role = message.require_text("role");
    if (message.require("content").is_string()) {
      transcript.add_text(role, message.require_text("content"));
    } else if (message.require("content").empty()) {
      transcript.add_text(role, "");
    } else {
      for (Parameters& block : message.objects("content")) add_block_to(transcript, role, block);
    }
  }
  chat.messages = transcript.take();
  chat.continues = !chat.messages.empty() && chat.messages.back()["role"] == "assistant";
}

void read_client_tools(Parameters& parameters, ChatRequest& chat) {
  for (Parameters& tool : parameters.objects("tools")) {
    if (const std::string type = tool.text("type").value_or("custom"); type != "custom") {
      tool.refuse("type",
                  fmt::format("is {:.100}, a hosted or built-in tool, which this server does not have; "
                              "it takes tools with an 'input_schema'",
                              quote_json(type)));
    }
    std::string description = tool.text("description").value_or("");
    if (const Json* examples = tool.find("input_examples"))
      description += "\nExamples: " + dump_json(*examples);
    chat.add_tool(tool.require_text("name"), description, tool.require("input_schema"),
                  tool.flag("strict", false));
  }
  Parameters choice = parameters.object("tool_choice");
  choice.allow_only("type", {"auto", "any", "tool", "none"});
  const std::string type = choice.text("type").value_or("auto");
  chat.use.is_enforced = true;
  chat.use.several = !choice.flag("disable_parallel_tool_use", false);
  if (type == "tool") {
    chat.use.force(choice.require_text("name"), "tool_choice.name");
  } else {
    chat.use.set_mode(type == "any" ? "required" : type, "tool_choice");
  }
  choice.refuse_others();
}

void read_thinking(Parameters thinking, ChatRequest& chat) {
  thinking.allow_only("type", {"enabled", "adaptive", "disabled"});
  if (const std::optional<std::string> type = thinking.text("type")) chat.thinks = type != "disabled";
  chat.thought_tokens = thinking.integer("budget_tokens", 0, INT32_MAX);
  thinking.accept({"display"});
  thinking.refuse_others();
}

void read_output_config(Parameters& parameters, ChatRequest& chat) {
  Parameters config = parameters.object("output_config");
  chat.effort = read_effort(config, "effort");
  const bool is_older = !config.has("format") && parameters.has("output_format");
  chat.schema_name = is_older ? "output_format" : "output_config.format";
  Parameters format = is_older ? parameters.object("output_format") : config.object("format");
  format.allow_only("type", {"json_schema"});
  if (!format.json().empty()) chat.schema.emplace(format.require("schema"));
  format.refuse_others();
  config.refuse_others();
}

ChatRequest read_message_conversation(Parameters& parameters) {
  ChatRequest chat;
  read_turns(parameters, chat);
  read_client_tools(parameters, chat);
  read_thinking(parameters.object("thinking"), chat);
  read_output_config(parameters, chat);
  read_template_parameters(parameters, chat);
  parameters.accept({"cache_control", "speed", "inference_geo", "diagnostics"});
  // The template decides which earlier thoughts the model sees. Nothing else is ever edited out.
  Parameters management = parameters.object("context_management");
  for (Parameters& edit : management.objects("edits")) {
    if (!edit.require_text("type").starts_with("clear_thinking")) edit.refuse("type", "is not supported");
  }
  management.refuse_others();
  return chat;
}

}  // namespace

void read_message_request(Parameters& parameters, Job& job) {
  ChatRequest chat = read_message_conversation(parameters);
  chat.answer = read_shared_parameters(parameters, job, "stop_sequences");
  read_max_tokens(parameters, "max_tokens", 0, chat.answer);
  parameters.refuse_others();
  job.writer = make_message_writer(
      std::move(add_chat(job, chat, true).front()),
      {job.model->name, job.streams, parameters.object("thinking").text("display") != "omitted",
       chat.answer.max_tokens});
}

Json count_message_tokens(Parameters& parameters, const Job& job) {
  const ChatRequest chat = read_message_conversation(parameters);
  parameters.accept({"metadata", "max_tokens"});
  parameters.refuse_others();
  return {{"input_tokens", chat_prompt(chat, job.model->codec).ids.size()}};
}

}  // namespace shoal::serving
