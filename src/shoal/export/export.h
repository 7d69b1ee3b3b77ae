// Writing a model in a format that other programs read.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>

#include "shoal/base/reporter.h"
#include "shoal/export/agreement.h"
#include "shoal/loading/rounding.h"
#include "shoal/recipe/recipe.h"

namespace shoal {

struct ExportOutcome {
  Rounding rounding;
  std::optional<Agreement> agreement;  // of a quantised file
  std::string judged_on;               // the text that that is of
};

class Export {
 public:
  // Opens the recipe's model and writes nothing. Throws InputError if something is at `out` already, or if
  // the recipe's format cannot represent the model.
  Export(const Recipe& recipe, const Path& out, Reporter& reporter);
  ~Export();

  // Returns the bytes written, or nothing if `stop` was set. All of the output appears at once, or none.
  std::optional<uint64_t> write(FileSystem& files, const std::atomic<bool>& stop);

  // The type that write() chose and what that lost, which it also tells the reporter.
  const Rounding& rounding() const;
  const std::optional<Agreement>& agreement() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace shoal
