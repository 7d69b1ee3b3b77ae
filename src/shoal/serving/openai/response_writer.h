// A reply as the Responses API's items and events.
#pragma once

#include <map>

#include "shoal/serving/chat_job.h"
#include "shoal/serving/openai/response_store.h"

namespace shoal::serving {

// A tool as its client knows it. To the model every tool is a function with one name.
struct ClientTool {
  std::string name;
  std::string name_space;
  bool is_custom = false;  // it takes one text, which the model writes as the argument `input`
};

struct ResponseOptions {
  bool streams = false;
  bool summarizes = false;                  // the reasoning goes where a summary of it would
  std::map<std::string, ClientTool> tools;  // by the model's names
  std::string echo;                         // a JSON object: the parameters that a response repeats

  std::shared_ptr<ResponseStore> store;  // null if the response is not to be kept
  std::string caller;
  std::string input;  // as StoredResponse's
};

std::unique_ptr<Writer> make_response_writer(ReplyReader reader, ResponseOptions options);

// The id of the response that an item of output belongs to.
std::string response_of_item(std::string_view item_id);

}  // namespace shoal::serving
