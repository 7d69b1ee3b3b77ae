#include "shoal/serving/chat_request.h"

#include <algorithm>

#include "shoal/text/chat/settings.h"

namespace shoal::serving {

void ToolUse::set_mode(const std::string& word, const std::string& name) {
  if (word != "none" && word != "auto" && word != "required")
    refuse_parameter(name,
                     fmt::format(R"(must be "none", "auto", "required" or a tool, not "{:.100}")", word));
  if (word == "required" && callable.empty()) refuse_parameter(name, "asks for a call, which needs 'tools'");
  mode = word == "none" ? Mode::none : word == "auto" ? Mode::optional : Mode::required;
}

void ToolUse::allow_only(const std::vector<std::string>& tools, const std::string& name) {
  Json allowed = Json::array();
  for (const std::string& tool : tools) {
    const auto found =
        std::ranges::find_if(callable, [&](const Json& each) { return each["function"]["name"] == tool; });
    if (found == callable.end())
      refuse_parameter(name,
                       fmt::format("must be the name of one of 'tools', not {:.100}", quote_json(tool)));
    if (std::ranges::count(allowed, *found) == 0) allowed.push_back(*found);
  }
  callable = std::move(allowed);
  is_enforced = true;
}

void ToolUse::force(const std::string& tool, const std::string& name) {
  allow_only({tool}, name);
  mode = Mode::required;
  several = false;
}

void ChatRequest::add_tool(const std::string& name, const Json& description, const Json& parameters,
                           bool is_strict) {
  // Some templates fail on a tool that lacks either.
  const Json none = {{"type", "object"}, {"properties", Json::object()}};
  Json tool = {{"type", "function"},
               {"function",
                {{"name", name},
                 {"description", description.is_null() ? Json("") : description},
                 {"parameters", parameters.is_null() ? none : parameters}}}};
  tools.push_back(tool);
  tool["function"]["strict"] = is_strict;
  use.callable.push_back(std::move(tool));
}

std::string read_effort(Parameters& parameters, const std::string& name) {
  parameters.allow_only(name, {kEfforts.begin(), kEfforts.end()});
  return parameters.text(name).value_or("");
}

void read_template_parameters(Parameters& parameters, ChatRequest& chat) {
  Parameters kwargs = parameters.object("chat_template_kwargs");
  for (const std::string& name : kwargs.names()) {
    blaming("chat_template_kwargs", [&] { chat::check_argument_name(name); });
    const Json* value = kwargs.find(name);
    chat.template_args[name] = value != nullptr ? dump_json(*value) : "null";
  }
  chat.continues = parameters.flag("continue_final_message", chat.continues);
  if (parameters.flag("add_generation_prompt", !chat.continues) == chat.continues)
    parameters.refuse("add_generation_prompt", "must be the opposite of 'continue_final_message'");
}

}  // namespace shoal::serving
