#include "shoal/serving/chat_prompt.h"

#include <algorithm>

#include "shoal/base/strings.h"
#include "shoal/text/chat/messages.h"
#include "shoal/text/chat/renderer.h"

namespace shoal::serving {
namespace {

Json greeting() { return Json::array({{{"role", "user"}, {"content", "Hello"}}}); }

std::optional<std::string> try_greeting(const TextCodec& codec, const Json& tools,
                                        const TemplateArgs& args) try {
  return codec.render(greeting(), tools, true, args);
} catch (const InputError&) {
  return std::nullopt;
}

// Templates differ in the levels that they know, and refuse the others. Of two equally near, it is the
// higher.
std::string nearest_effort(const TextCodec& codec, const std::string& effort, TemplateArgs args) {
  const int64_t asked = std::ranges::find(kEfforts, effort) - kEfforts.begin();
  for (int64_t distance = 0; distance < std::ssize(kEfforts); ++distance) {
    for (const int64_t level : {asked + distance, asked - distance}) {
      if (level < std::min<int64_t>(asked, 1) || level >= std::ssize(kEfforts)) continue;
      args["reasoning_effort"] = kEfforts[level];
      if (try_greeting(codec, nullptr, args)) return kEfforts[level];
    }
  }
  return effort;
}

// Under each name that templates have for them. One that a template does not read changes nothing.
TemplateArgs template_args_of(const ChatRequest& chat, const TextCodec& codec) {
  TemplateArgs args = chat.template_args;
  if (!chat.verbosity.empty()) args.emplace("verbosity", quote_json(chat.verbosity));
  if (!chat.thinks && chat.effort.empty()) return args;
  const bool thinks = chat.thinks.value_or(chat.effort != "none");
  for (const char* name : {chat::kThinkingSwitch, "thinking"}) args.emplace(name, thinks ? "true" : "false");
  if (thinks && chat.effort.empty()) return args;
  const std::string effort = nearest_effort(codec, thinks ? chat.effort : "none", args);
  for (const char* name : {"reasoning_effort", "reasoning_strength"}) args.emplace(name, effort);
  return args;
}

// A model may have written arguments that are no object, and a chat must be able to go on after that.
void wrap_broken_arguments(Json& messages) {
  for (Json& message : messages) {
    if (!message.contains("tool_calls")) continue;
    for (Json& call : message["tool_calls"]) {
      Json& arguments = call["function"]["arguments"];
      if (!arguments.is_string()) continue;
      const std::string text = arguments;
      if (!without_blanks(text).empty() && !json_or_null(text).is_object())
        arguments = {{"invalid_json", text}};
    }
  }
}

// Clients send results as their tools finish, and most templates leave out the ids that tell them apart.
void put_results_in_call_order(Json& messages) {
  for (auto asking = messages.begin(); asking != messages.end(); ++asking) {
    if (!asking->contains("tool_calls")) continue;
    std::map<Json, size_t> places;
    for (const Json& call : asking->at("tool_calls")) places.emplace(member(call, "id"), places.size());
    const auto is_result = [](const Json& message) { return member(message, "role") == "tool"; };
    std::vector<Json> results(asking + 1, std::find_if_not(asking + 1, messages.end(), is_result));
    const auto has_call = [&](const Json& result) { return places.contains(member(result, "tool_call_id")); };
    if (places.size() < asking->at("tool_calls").size() || !std::ranges::all_of(results, has_call)) continue;
    std::ranges::stable_sort(results, {},
                             [&](const Json& result) { return places[member(result, "tool_call_id")]; });
    std::ranges::move(results, asking + 1);
  }
}

// For a template that would not show the model the tools that it must call.
void describe_tools(Json& messages, const Json& tools) {
  std::string text = "Answer by calling one of these functions:";
  for (Json tool : tools) {
    tool["function"].erase("strict");
    text += "\n" + dump_json(tool["function"]);
  }
  for (size_t i = messages.size(); i-- > 0;) {
    if (messages[i]["role"] != "user") continue;
    messages[i]["content"] = chat::text_of(messages[i]) + "\n\n" + text;
    return;
  }
  messages.push_back({{"role", "user"}, {"content", text}});
}

ChatPrompt encode_chat(const ChatRequest& chat, const TextCodec& codec) {
  Json messages = chat::standard_messages(chat.messages);
  wrap_broken_arguments(messages);
  put_results_in_call_order(messages);
  const TemplateArgs args = template_args_of(chat, codec);
  if (chat.use.mode == ToolUse::Mode::required) {
    const std::optional<std::string> bare = try_greeting(codec, nullptr, args);
    if (bare && bare == try_greeting(codec, chat.tools, args)) describe_tools(messages, chat.use.callable);
  }
  if (chat.continues) {
    const Json& last = messages.back();
    const std::string text = chat::text_of(last);
    const bool is_blank = last["role"] == "assistant" && without_blanks(text).empty() &&
                          !last.contains("reasoning_content") && !last.contains("tool_calls");
    if (!is_blank) {
      auto [ids, reasoning] = codec.encode_begun_answer(messages, chat.tools, args);
      return {std::move(ids), reasoning, text};
    }
    messages.erase(messages.size() - 1);
  }
  ChatPrompt prompt{codec.encode_prompt(messages, chat.tools, args)};
  prompt.reasoning = codec.reasoning_after(prompt.ids);
  return prompt;
}

}  // namespace

ChatPrompt chat_prompt(const ChatRequest& chat, const TextCodec& codec) {
  if (!codec.has_template()) {
    refuse_parameter(chat.messages_name,
                     "cannot be used: this model has no chat template; use /v1/completions, or start with "
                     "--chat-template");
  }
  return blaming(chat.messages_name, [&] { return encode_chat(chat, codec); });
}

}  // namespace shoal::serving
