// What every protocol's request for an assistant's reply is translated to.
#pragma once

#include <optional>

#include "shoal/base/json.h"
#include "shoal/infer/request.h"
#include "shoal/serving/parameters.h"
#include "shoal/text/text_codec.h"

namespace shoal::serving {

struct ToolUse {
  enum class Mode : uint8_t { none, optional, required };

  // Each of these throws ParameterError, blaming `name`.
  // From "none", "auto" or "required".
  void set_mode(const std::string& word, const std::string& name);
  void allow_only(const std::vector<std::string>& tools, const std::string& name);
  // Exactly one call, of this tool.
  void force(const std::string& tool, const std::string& name);

  Mode mode = Mode::optional;
  Json callable = Json::array();  // {"type": "function", "function": {"name", "parameters", "strict"}}
  bool several = true;
  bool is_enforced =
      false;  // even if none is strict, a call that is begun must be well formed, and of one of those
};

struct ChatRequest {
  // Shows the model a tool, and lets it be called. Either of the last two may be null.
  void add_tool(const std::string& name, const Json& description, const Json& parameters, bool is_strict);

  Request answer;  // without its prompt and its constraint
  Json messages;   // in any shape that text/chat/messages.h reads
  Json tools;      // that the model is shown; null for none
  ToolUse use;
  std::optional<Json> schema;  // that an answer must keep

  TemplateArgs template_args;  // these come before what follows from the next three
  std::string effort;          // one of kEfforts, or empty
  std::optional<bool> thinks;  // by default as the effort says
  std::string verbosity;
  std::optional<int64_t> thought_tokens;  // after this many, the thought is closed

  bool continues = false;  // the last message is the start of the answer

  // The protocol's names for the messages and the schema, for errors.
  std::string messages_name = "messages";
  std::string schema_name;
};

inline constexpr std::array kEfforts = {"none", "minimal", "low", "medium", "high", "xhigh", "max"};

// Empty if the parameter is absent.
std::string read_effort(Parameters& parameters, const std::string& name);

// The extensions `chat_template_kwargs`, `continue_final_message` and `add_generation_prompt`.
void read_template_parameters(Parameters& parameters, ChatRequest& chat);

}  // namespace shoal::serving
