// The response that chat completions and completions share: a list of choices, whole or in chunks.
#pragma once

#include "shoal/serving/job.h"
#include "shoal/serving/parameters.h"

namespace shoal::serving {

// Turns one answer's events into a choice. It keeps text, which takes a tenth of what parsed JSON would.
class ChoiceWriter {
 public:
  virtual ~ChoiceWriter() = default;
  virtual void add(const Event& event) = 0;
  // Appends what has been added since the last call, as the members of a JSON object, but for its index.
  virtual void take(std::string& json) = 0;
  // Whether that would be worth a chunk.
  virtual bool has_news() const = 0;
  virtual uint64_t bytes() const = 0;
};

struct Envelope {
  std::string id;
  std::string object;  // the type of the response, or of each chunk
  std::string model;
  bool streams = false;
  bool streams_usage = false;
};

// Reads `n` into the job, and `stream_options`. The job's `streams` must have been read.
Envelope read_envelope(Parameters& parameters, Job& job, std::string_view id_prefix, std::string object);

std::unique_ptr<Writer> make_choices_writer(Envelope envelope,
                                            std::vector<std::unique_ptr<ChoiceWriter>> choices);

// As JSON; null while the answer goes on.
std::string_view finish_reason(Finish finish);

}  // namespace shoal::serving
