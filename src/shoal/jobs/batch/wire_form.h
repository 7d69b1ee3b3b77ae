// Other people's servers take messages only in OpenAI's exact form.
#pragma once

#include "shoal/base/json_fwd.h"

namespace shoal::batch {

// Standard messages (text/chat/messages.h) without weights, with arguments and tools' results as strings, and
// with an id on every call and result.
Json messages_in_wire_form(Json messages);

}  // namespace shoal::batch
