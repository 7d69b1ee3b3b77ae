// A request for completions, checked and ready for the engine.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "shoal/infer/request.h"
#include "shoal/openai/parameters.h"
#include "shoal/openai/service.h"

namespace shoal::openai {

// Turns one answer's events into a choice of the response.
class ChoiceWriter {
 public:
  virtual ~ChoiceWriter() = default;
  virtual void add(const Event& event) = 0;
  // What has been added since the last call, without its index. Null if that is nothing worth a chunk.
  virtual Json take() = 0;
};

struct Choice {
  Request request;
  std::unique_ptr<ChoiceWriter> writer;
};

struct Job {
  std::string id_prefix;
  std::string object;  // the type of the response, or of each chunk
  std::string model;
  bool streams = false;
  bool streams_usage = false;
  int64_t answers_per_prompt = 1;
  std::vector<Choice> choices;  // the first prompt's, then the next one's
};

// What a request is read against.
struct Served : ServedName {
  const ServiceOptions& options;
  int64_t context = 0;
};

// Reads what both kinds of completion take, into the job and into the request that its choices start from.
Request read_shared_parameters(Parameters& parameters, const Served& served, Job& job);

// Throws ParameterError, blaming `name`, unless the request's prompt and some answer fit the context.
void check_prompt(const Request& request, const Served& served, const std::string& name);

// The request for a prompt's answer number `index`.
Request nth_answer(Request request, int64_t index);

// A list of ids below `vocabulary`.
std::vector<int32_t> read_token_ids(const Parameters& parameters, const std::string& name, const Json& list,
                                    int64_t vocabulary);

// Null while the answer goes on.
Json finish_reason(Finish finish);

// From the system, so that no two processes agree.
uint64_t random_word();

}  // namespace shoal::openai
