#include "shoal/models/weight_names.h"

#include <algorithm>

namespace shoal {
namespace {

std::string with_part_renamed(std::string name, const WeightNames::Renamings& renamings, bool to_ours) {
  for (const auto& [ours, theirs] : renamings) {
    const std::string& from = to_ours ? theirs : ours;
    if (const size_t at = name.find(from); at != std::string::npos)
      return name.replace(at, from.size(), to_ours ? ours : theirs);
  }
  return name;
}

bool has_any_part(const std::string& name, const std::vector<std::string>& parts) {
  return std::ranges::any_of(parts,
                             [&](const std::string& part) { return name.find(part) != std::string::npos; });
}

}  // namespace

std::string WeightNames::ours(const std::string& name) const {
  return with_part_renamed(with_part_renamed(with_part_renamed(name, aliases, true), in_files, true),
                           in_modules, true);
}
std::string WeightNames::file_name(const std::string& name) const {
  return with_part_renamed(name, in_files, false);
}
std::string WeightNames::module_name(const std::string& name) const {
  return with_part_renamed(name, in_modules, false);
}
bool WeightNames::is_buffer(const std::string& name) const { return has_any_part(name, buffers); }
bool WeightNames::is_carried(const std::string& name) const { return has_any_part(name, carried); }

}  // namespace shoal
