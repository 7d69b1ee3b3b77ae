// Data sets write tools and messages loosely; other people's servers take them only in OpenAI's exact form.
#pragma once

#include "shoal/base/json_fwd.h"

namespace shoal::batch {

// A list of {"type": "function", "function": {...}}, from null, a list or a string of JSON.
// Throws InputError for anything else.
Json tools_in_wire_form(const Json& tools);

// Without `weight` or null keys, with arguments and tools' results as strings, and with an id on every call
// and result. What is malformed is left for the server to refuse.
Json messages_in_wire_form(Json messages);

}  // namespace shoal::batch
