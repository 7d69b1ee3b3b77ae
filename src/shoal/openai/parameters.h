// Reads a request's parameters so that none can be ignored.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "shoal/base/json_fwd.h"
#include "shoal/openai/response.h"

namespace shoal::openai {

// Objects are searched key by key, so large ones take quadratic time to parse.
constexpr size_t kMostObjectKeys = 1024;

// As parse_json, and no object may have more than kMostObjectKeys.
Json parse_within_limits(std::string_view text, std::string_view where);

// Null counts as absent. Every fault is a ParameterError. The JSON must outlive this.
class Parameters {
 public:
  // `prefix` goes before the names in messages, as in "stream_options.".
  explicit Parameters(const Json& object, std::string prefix = {});

  std::vector<std::string> names() const;
  // Unlike the others, this does not count as reading it.
  bool has(const std::string& name) const;

  // Null if absent.
  const Json* find(const std::string& name);
  const Json& require(const std::string& name);

  std::optional<int64_t> integer(const std::string& name, int64_t least, int64_t most);
  std::optional<double> number(const std::string& name, double least, double most);
  bool flag(const std::string& name, bool fallback);
  std::optional<std::string> text(const std::string& name);
  // Has no parameters if it is absent.
  Parameters object(const std::string& name);

  // For a parameter that is honoured only at these values.
  void allow_only(const std::string& name, const std::vector<Json>& values);

  // Refuses any parameter that none of the calls above has named.
  void refuse_others() const;

  // "'NAME' REASON"
  [[noreturn]] void refuse(const std::string& name, std::string_view reason) const;
  // "'NAME' must be WANTED, not VALUE"
  [[noreturn]] void refuse_value(const std::string& name, std::string_view wanted, const Json& value) const;

  // Runs `work`, blaming the parameter for its InputError.
  template <class Work>
  auto blaming(const std::string& name, Work work) const {
    try {
      return work();
    } catch (const ParameterError&) {
      throw;
    } catch (const InputError& error) {
      refuse(name, fmt::format("cannot be used: {}", error.what()));
    }
  }

 private:
  const Json* object_;
  std::string prefix_;
  std::vector<std::string> known_;
};

}  // namespace shoal::openai
