#include "shoal/hub/dataset_address.h"

#include "shoal/hub/hub.h"

namespace shoal {
namespace {

constexpr std::string_view kDatasetsPrefix = "hf://datasets/";

// A revision ends at a slash, but for the Hub's own refs/pr/N and refs/convert/NAME.
size_t revision_length(std::string_view text) {
  for (const std::string_view special : {"refs/pr/", "refs/convert/"}) {
    if (text.starts_with(special)) return text.find('/', special.size());
  }
  return text.find('/');
}

std::string with_slashes_decoded(std::string revision) {
  for (const std::string_view code : {"%2F", "%2f"}) {
    for (size_t at = revision.find(code); at != std::string::npos; at = revision.find(code, at))
      revision.replace(at, code.size(), "/");
  }
  return revision;
}

std::string_view take_front(std::string_view& text, size_t length) {
  const std::string_view front = text.substr(0, length);
  text.remove_prefix(front.size());
  return front;
}

}  // namespace

DatasetAddress DatasetAddress::parse(std::string_view text) {
  std::string_view rest = text;
  const bool has_prefix = take_front(rest, kDatasetsPrefix.size()) == kDatasetsPrefix;
  const size_t slash = rest.find('/');
  DatasetAddress address;
  address.repo = take_front(rest, rest.find_first_of("/@", slash + 1));
  if (rest.starts_with('@')) {
    rest.remove_prefix(1);
    address.revision = with_slashes_decoded(std::string(take_front(rest, revision_length(rest))));
  }
  address.path = rest.substr(rest.empty() ? 0 : 1);
  const std::optional<HubId> id = parse_hub_id(address.repo + "@" + address.revision);
  if (!has_prefix || slash == std::string_view::npos || !id || id->repo != address.repo) {
    fail_input("'{}' is not the address of a data set, which is hf://datasets/ORG/NAME[@REVISION][/PATH]",
               text);
  }
  return address;
}

std::string DatasetAddress::at(std::string_view commit) const {
  return fmt::format("{}{}@{}{}{}", kDatasetsPrefix, repo, commit, path.empty() ? "" : "/", path);
}

}  // namespace shoal
