#include "shoal/loading/recipe_data.h"

#include <algorithm>

#include "shoal/data/readers/data_files.h"
#include "shoal/hub/dataset_address.h"
#include "shoal/hub/repo_cache.h"

namespace shoal {
namespace {

void keep_commits_of(std::vector<std::string> saved, std::vector<std::string>& asked, Reporter& reporter) {
  for (std::string& source : asked) {
    if (!is_hub_address(source)) continue;
    const DatasetAddress address = DatasetAddress::parse(source);
    const auto first = std::ranges::find_if(saved, [&](const std::string& before) {
      return is_hub_address(before) &&
             before == address.at(is_sha1(address.revision) ? address.revision
                                                            : DatasetAddress::parse(before).revision);
    });
    if (first == saved.end()) continue;
    if (source != *first) reporter.info(fmt::format("The run began with {}, and goes on with it", *first));
    source = *first;
    saved.erase(first);  // two sources may differ in their revisions only
  }
}

}  // namespace

void fetch_hub_data(Recipe& recipe, Reporter& reporter, bool evaluates, const std::atomic<bool>* stop) {
  for (std::string& source : recipe.data) {
    if (is_hub_address(source))
      source = fetch_and_pin(source, evaluates ? FilesFor::evaluation : FilesFor::training, recipe.data_split,
                             reporter, stop);
  }
  for (std::string& source : recipe.valid_data) {
    if (is_hub_address(source) && !evaluates)
      source = fetch_and_pin(source, FilesFor::validation, "", reporter, stop);
  }
}

void keep_hub_commits(const Recipe& saved, Recipe& resumed, Reporter& reporter) {
  keep_commits_of(saved.data, resumed.data, reporter);
  keep_commits_of(saved.valid_data, resumed.valid_data, reporter);
}

}  // namespace shoal
