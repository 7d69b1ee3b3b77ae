#include "shoal/text/argument_types.h"

#include <set>
#include <string>
#include <vector>

#include "shoal/base/json.h"
#include "shoal/base/strings.h"

namespace shoal {
namespace {

enum TypeBit : uint8_t {
  kNullBit = 1,
  kBooleanBit = 2,
  kIntegerBit = 4,
  kFractionBit = 8,
  kStringBit = 16,
  kArrayBit = 32,
  kObjectBit = 64
};

uint8_t bits_named(const Json& type) {
  const std::string name = type.is_string() ? ascii_lower(type.get<std::string>()) : "";
  if (name.starts_with("str")) return kStringBit;  // data sets also have Python's "str"
  if (name == "number") return kIntegerBit | kFractionBit;
  if (name == "integer") return kIntegerBit;
  if (name == "boolean") return kBooleanBit;
  if (name == "array") return kArrayBit;
  if (name == "object") return kObjectBit;
  return name == "null" ? kNullBit : 0;
}

uint8_t bit_of(const Json& value) {
  if (value.is_number()) return value.is_number_integer() ? kIntegerBit : kFractionBit;
  return bits_named(value.type_name());
}

const Json* referred_to(const Json& schema, const Json& root) {
  const Json& reference = member(schema, "$ref");
  if (!reference.is_string() || !reference.get<std::string>().starts_with('#')) return nullptr;
  try {
    return &root.at(Json::json_pointer(reference.get<std::string>().substr(1)));
  } catch (const Json::exception&) {
    return nullptr;
  }
}

// The schemas, and all that they lead to for the same value.
std::vector<const Json*> with_branches(std::vector<const Json*> schemas, const Json& root) {
  std::set<const Json*> seen(schemas.begin(), schemas.end());
  for (size_t i = 0; i < schemas.size(); ++i) {
    const Json& schema = *schemas[i];
    const Json* target = referred_to(schema, root);
    if (target != nullptr && seen.insert(target).second) schemas.push_back(target);
    for (const char* keyword : {"anyOf", "oneOf", "allOf"}) {
      for (const Json& branch : member(schema, keyword)) {
        if (seen.insert(&branch).second) schemas.push_back(&branch);
      }
    }
  }
  return schemas;
}

}  // namespace

ArgumentTypes::ArgumentTypes(const Json& parameters, std::string_view key) {
  std::vector<const Json*> schemas;
  for (const Json* object : with_branches({&parameters}, parameters)) {
    const Json& named = member(member(*object, "properties"), key);
    schemas.push_back(named.is_null() ? &member(*object, "additionalProperties") : &named);
  }
  for (const Json* schema : with_branches(schemas, parameters)) {
    // A string is its own only item.
    for (const Json& type : member(*schema, "type")) types_ |= bits_named(type);
    for (const Json& value : member(*schema, "enum")) types_ |= bit_of(value);
    if (schema->contains("const")) types_ |= bit_of(member(*schema, "const"));
    if (member(*schema, "nullable") == true) types_ |= kNullBit;
  }
}

bool ArgumentTypes::means(const Json& value) const {
  return !value.is_string() && ((types_ & kStringBit) == 0 || (types_ & bit_of(value)) != 0);
}

bool ArgumentTypes::is_mixed() const {
  return (types_ & kStringBit) != 0 && (types_ & (kIntegerBit | kFractionBit | kArrayBit | kObjectBit)) != 0;
}

}  // namespace shoal
