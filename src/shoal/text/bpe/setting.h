// Typed access to the tokenizer's JSON files.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "shoal/base/files.h"
#include "shoal/base/json_fwd.h"

namespace shoal::bpe {

// Bounds the tables indexed by id. The largest vocabularies in use have about 260,000 tokens.
constexpr int32_t kMaxTokenId = (1 << 22) - 1;

// A JSON value that knows its file and key. Asking for the wrong type throws an InputError that names both.
// A key that is absent reads as null, and null reads as an empty list or object.
class Setting {
 public:
  Setting() = default;
  static Setting parse(std::string_view json, const Path& file);

  bool is_null() const;
  bool is_text() const;
  bool is_object() const;
  bool has(std::string_view key) const;

  Setting operator[](std::string_view key) const;
  std::vector<Setting> items() const;
  std::vector<std::pair<std::string, Setting>> members() const;

  const std::string& text() const;
  std::string text_or(std::string_view fallback) const;
  bool flag_or(bool fallback) const;
  double number_or(double fallback) const;
  int32_t token_id() const;

  // This step alone, or the steps of a {"type": "Sequence", list_key: [...]} however deeply it nests.
  std::vector<Setting> steps(std::string_view list_key) const;

  // Throws InputError: "FILE: KEY PROBLEM".
  [[noreturn]] void reject(std::string_view problem) const;
  [[noreturn]] void reject_as_unsupported() const;

 private:
  Setting child(const Json* value, std::string key) const;

  std::shared_ptr<const Json> value_;
  std::string file_;
  std::string key_;
};

}  // namespace shoal::bpe
