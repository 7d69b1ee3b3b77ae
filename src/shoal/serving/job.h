// A request in any protocol, checked and ready for the engine.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "shoal/infer/request.h"
#include "shoal/serving/catalog.h"
#include "shoal/serving/memory_budget.h"
#include "shoal/serving/response.h"

namespace shoal::serving {

struct Usage {
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;  // of those
  int64_t completion_tokens = 0;
};

// Turns a job's events into its protocol's response. In a stream each call gives the next server-sent events.
// Otherwise only end() counts, and gives the whole body.
class Writer {
 public:
  virtual ~Writer() = default;
  virtual std::string begin(const Usage& /*usage*/) { return {}; }
  virtual std::string add(size_t answer, const Event& event) = 0;
  virtual std::string end(const Usage& usage) = 0;
  // In place of end(), for a stream that has begun.
  virtual std::string fail(const Response& error) = 0;
  // What it holds, with what end() would take to write that.
  virtual uint64_t bytes() const = 0;
};

struct Job {
  // Adds a prompt's answers, which differ in their seeds. Throws ParameterError if there is no memory for
  // them or, blaming `name`, no room in the context.
  void add_prompt(const Request& request, const std::string& name);

  const ServiceOptions& options;
  int64_t context = 0;
  std::string caller;  // only requests with the same share cached prefixes and stored responses
  Lease memory;
  std::shared_ptr<const Served> model;

  bool streams = false;
  int64_t answers_per_prompt = 1;
  std::vector<Request> requests;  // the first prompt's, then the next one's
  std::unique_ptr<Writer> writer;
  uint64_t reserved = 0;  // the part of `memory` that is for the writer
};

// From the system, so that no two processes agree.
uint64_t random_word();
// The prefix and 32 hexadecimal digits, which nobody can guess.
std::string random_id(std::string_view prefix);

}  // namespace shoal::serving
