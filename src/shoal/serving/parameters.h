// Reads a request's parameters so that none can be ignored.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "shoal/base/json_fwd.h"
#include "shoal/serving/response.h"

namespace shoal::serving {

// Objects are searched key by key, so large ones take quadratic time to parse.
constexpr size_t kMostObjectKeys = 1024;

// Throws InputError, starting with `where`, if an object has more than kMostObjectKeys or the text nests
// deeper than parse_json allows.
void check_json_limits(std::string_view text, std::string_view where);

// The most memory that it takes to parse such a text, and to make a prompt of it.
uint64_t bytes_to_read(std::string_view json);

// Throws ParameterError: "'NAME' REASON"
[[noreturn]] void refuse_parameter(const std::string& name, std::string_view reason);

// Runs `work`, blaming the parameter for its InputError.
template <class Work>
auto blaming(const std::string& name, Work work) {
  try {
    return work();
  } catch (const ParameterError&) {
    throw;
  } catch (const InputError& error) {
    refuse_parameter(name, fmt::format("cannot be used: {}", error.what()));
  }
}

// Null counts as absent. Every fault is a ParameterError. The JSON must outlive this.
class Parameters {
 public:
  // `prefix` goes before the names in messages, as in "stream_options.".
  explicit Parameters(const Json& object, std::string prefix = {});

  const Json& json() const { return *object_; }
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

  std::string require_text(const std::string& name);
  // Each item of a list of objects; none if it is absent.
  std::vector<Parameters> objects(const std::string& name);

  // For hints, which change no answer.
  void accept(std::initializer_list<const char*> names);
  // For a parameter that is honoured only at these values.
  void allow_only(const std::string& name, const std::vector<Json>& values);

  // Refuses any parameter that none of the calls above has named.
  void refuse_others() const;

  // "'NAME' REASON"
  [[noreturn]] void refuse(const std::string& name, std::string_view reason) const;
  // "'NAME' must be WANTED, not VALUE"
  [[noreturn]] void refuse_value(const std::string& name, std::string_view wanted, const Json& value) const;

 private:
  const Json* object_;
  std::string prefix_;
  std::vector<std::string> known_;
};

}  // namespace shoal::serving
