// /v1/chat/completions
#pragma once

#include "shoal/serving/chat_request.h"
#include "shoal/serving/job.h"

namespace shoal::serving {

void read_chat_completion(Parameters& parameters, Job& job);

// Those of its parameters that decide the prompt.
ChatRequest read_conversation(Parameters& parameters);

// The schema, if any, of a format of type "text", "json_object" or "json_schema". That of the last is in the
// member `wrapper`, unless this is empty.
std::optional<Json> read_answer_format(Parameters format, const std::string& wrapper);

}  // namespace shoal::serving
