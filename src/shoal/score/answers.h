// A model's reply and the answer it should have given, read from a record.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "shoal/base/json.h"

namespace shoal::score {

struct Call {
  std::string name;
  Json arguments;  // an object, or null if they do not parse as one
};

struct Answer {
  std::string content;
  std::vector<Call> calls;

  // The content, then each call as name(arguments).
  std::string shown() const;
};

struct Reply {
  enum class Status : uint8_t {
    read,
    unreadable,  // the response is no completion
    failed,      // the request got an error
  };

  Status status = Status::read;
  Answer answer;  // of the first choice; empty unless it was read
};

// From `response`: a chat or text completion, as an object, as a string of JSON, or under `body`.
// Throws InputError if the record has neither that nor `error`.
Reply read_reply(const Json& record);

// From `target_message`. Nothing if that is null, which marks a prompt that has no known answer.
// Throws InputError if it is absent or malformed.
std::optional<Answer> read_target(const Json& record);

// What a record's `prompt` asks: its text, or its last message.
std::string shown_prompt(const Json& record);

// Objects may have their keys in any order, and 100 equals 100.0.
bool same_json(const Json& one, const Json& other);

// Null for 0 to 0.
Json ratio(int64_t part, int64_t whole);

}  // namespace shoal::score
