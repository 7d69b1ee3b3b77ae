// Scores over the records of a file. docs/batch.md defines each.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "shoal/base/json_fwd.h"
#include "shoal/base/reporter.h"

namespace shoal::score {

class Metric {
 public:
  virtual ~Metric() = default;

  // The names that add() looks for.
  virtual std::vector<std::string> columns() const = 0;

  // Throws InputError, without the record's place, if it is malformed.
  virtual void add(const Json& record) = 0;

  // An object of named figures. One that is undefined is null or NaN.
  virtual Json result(Reporter& reporter) = 0;
};

// What exact-match does to both texts before it compares them.
struct TextCleaning {
  std::string extract;  // a regular expression whose last match is kept; may be empty
  bool ignore_case = false;
  bool ignore_punctuation = false;

  bool operator==(const TextCleaning&) const = default;
};

std::unique_ptr<Metric> make_tool_use();
std::unique_ptr<Metric> make_exact_match(const TextCleaning& cleaning);
std::unique_ptr<Metric> make_binary();

}  // namespace shoal::score
