#include "shoal/serving/transcript.h"

namespace shoal::serving {
namespace {

void join_to(Json& field, const std::string& text, std::string_view joint) {
  if (field.is_null()) field = "";
  auto& joined = field.get_ref<std::string&>();
  if (!joined.empty() && !text.empty()) joined += joint;
  joined += text;
}

}  // namespace

Json& Transcript::turn_of(const std::string& role) {
  if (messages_.empty() || messages_.back()["role"] != role)
    messages_.push_back({{"role", role}, {"content", ""}});
  return messages_.back();
}

void Transcript::add_text(std::string role, const std::string& text) {
  if (role == "developer") role = "system";
  if (role == "system" && text.empty()) return;
  if (role == "system" && !messages_.empty() && messages_.back()["role"] != "system") role = "user";
  join_to(turn_of(role)["content"], text, "\n\n");
}

void Transcript::add_reasoning(const std::string& text) {
  if (!text.empty()) join_to(turn_of("assistant")["reasoning_content"], text, "\n");
}

void Transcript::add_call(const std::string& id, const std::string& name, Json arguments) {
  names_[id] = name;
  turn_of("assistant")["tool_calls"].push_back(
      {{"id", id},
       {"type", "function"},
       {"function", {{"name", name}, {"arguments", std::move(arguments)}}}});
}

void Transcript::add_result(const std::string& id, const std::string& text) {
  messages_.push_back({{"role", "tool"}, {"content", text}, {"tool_call_id", id}});
  if (names_.contains(id)) messages_.back()["name"] = names_[id];
}

std::string read_text_parts(Parameters& parameters, const std::string& name) {
  if (!member(parameters.json(), name).is_array()) return parameters.text(name).value_or("");
  Json text = "";
  for (Parameters& part : parameters.objects(name)) {
    const std::string type = part.text("type").value_or("text");
    if (type == "tool_reference") {  // found by a client's search among tools that the model sees anyway
      join_to(text, part.require_text("tool_name"), "\n");
      continue;
    }
    if (type != "text" && type != "refusal" && !type.ends_with("_text")) refuse_part(part);
    join_to(text, part.require_text(type == "refusal" ? "refusal" : "text"), "\n");
  }
  return text;
}

void refuse_part(Parameters& part) {
  part.refuse("type", fmt::format("is {:.100}, and this server reads only text, reasoning, and calls of the "
                                  "client's own tools with their results",
                                  dump_json(member(part.json(), "type"))));
}

}  // namespace shoal::serving
