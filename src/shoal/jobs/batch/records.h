// The lines of a job's output: those of OpenAI's batch output files, with the prompts, and the targets of
// chat data, added.
#pragma once

#include "shoal/jobs/batch/responder.h"

namespace shoal::batch {

// Every line starts so.
constexpr std::string_view kRecordStart = R"({"id":"batch_req_)";

// `error` is null only if the request succeeded.
Json record_of_outcome(const Request& request, const Outcome& outcome);
Json record_of_fault(const Request& request);

// Request::id; nothing if this is no record of ours.
std::optional<uint64_t> id_of_record(const Json& record);

// What an error response says: the message of an OpenAI error, or else the start of the text.
std::string message_in(std::string_view body);

// A response's `error`, or null.
Json error_in(std::string_view body);

}  // namespace shoal::batch
