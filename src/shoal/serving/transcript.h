// Joins a protocol's items or blocks into the turns that chat templates expect.
#pragma once

#include <map>

#include "shoal/base/json.h"
#include "shoal/serving/parameters.h"

namespace shoal::serving {

// Pieces of one role that follow each other become one message. Many templates take a system message only at
// the start, so a later one counts as the user's.
class Transcript {
 public:
  void add_text(std::string role, const std::string& text);
  void add_reasoning(const std::string& text);
  // `arguments` is an object, or its text.
  void add_call(const std::string& id, const std::string& name, Json arguments);
  void add_result(const std::string& id, const std::string& text);

  Json take() { return std::move(messages_); }

 private:
  Json& turn_of(const std::string& role);

  Json messages_ = Json::array();
  std::map<std::string, std::string> names_;  // of calls, by id
};

// A parameter that is text, or a list of parts that are. Empty if it is absent.
std::string read_text_parts(Parameters& parameters, const std::string& name);

// Throws ParameterError, blaming its `type`.
[[noreturn]] void refuse_part(Parameters& part);

}  // namespace shoal::serving
