// Typed access to the keys of a JSON object from a user's file.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "shoal/base/json_fwd.h"

namespace shoal {

// A key that is null counts as absent. A value of the wrong type, or a missing one that has no fallback, is
// an InputError that names the file and the key. The object must outlive this.
class JsonFields {
 public:
  // Each key that is asked for is added to `asked`, if given; an inner object's as "outer.inner".
  JsonFields(const Json& object, std::string where, std::vector<std::string>* asked = nullptr);

  bool has(const std::string& key) const { return find(key) != nullptr; }
  bool is_null(const std::string& key) const;
  // Present, and not false, zero or empty.
  bool is_set(const std::string& key) const;
  std::vector<std::string> keys() const;

  int64_t integer(const std::string& key, std::optional<int64_t> fallback = {}) const;
  double number(const std::string& key, std::optional<double> fallback = {}) const;
  // Both must be above zero, and a size at most `most`.
  int64_t size(const std::string& key, std::optional<int64_t> fallback = {}, int64_t most = 1 << 24) const;
  double positive(const std::string& key, std::optional<double> fallback = {}) const;
  bool flag(const std::string& key, bool fallback) const;
  std::string text(const std::string& key, const std::optional<std::string>& fallback = {}) const;
  // Empty if absent. A lone value counts as a list of one.
  std::vector<std::string> texts(const std::string& key) const;
  std::vector<int64_t> integers(const std::string& key) const;
  std::vector<double> numbers(const std::string& key) const;
  JsonFields object(const std::string& key) const;
  // Null if absent.
  const Json* find(const std::string& key) const;

  // "FILE: 'key' is VALUE; REASON"
  [[noreturn]] void refuse(const std::string& key, const std::string& reason) const;

 private:
  template <class T>
  T as(const std::string& key, const Json& value) const;
  template <class T>
  T get(const std::string& key, const std::optional<T>& fallback) const;
  template <class T>
  std::vector<T> list(const std::string& key) const;

  const Json* object_;
  std::string where_;
  std::vector<std::string>* asked_;
  std::string prefix_;
};

}  // namespace shoal
