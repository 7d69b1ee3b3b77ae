#include "shoal/hub/dataset_layout.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>

#include "shoal/base/json.h"
#include "shoal/base/strings.h"
#include "shoal/base/wording.h"

namespace shoal {
namespace {

using Texts = std::vector<std::string>;

constexpr size_t kLongestNameList = 400;
constexpr std::string_view kShardEnding = "-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9]*.*";

bool has_wildcards(std::string_view text) { return text.find_first_of("*?[") != std::string_view::npos; }

bool fits_wildcards(const std::string& pattern, const std::string& name) {
  return ::fnmatch(pattern.c_str(), name.c_str(), FNM_NOESCAPE) == 0;
}

Texts parts_of_pattern(std::string_view pattern) {
  Texts parts = split_at(pattern, '/');
  std::erase(parts, ".");
  return parts;
}

// `**` stands for any number of folders, and at the end for all that is below.
bool fits_glob(const Texts& pattern, const Texts& path) {
  std::vector<bool> reached(path.size() + 1);  // by the number of parts that the pattern so far can take
  reached[0] = true;
  for (const std::string& part : pattern) {
    if (part == "**" && &part != &pattern.back()) {
      for (size_t i = 1; i < reached.size(); ++i) reached[i] = reached[i] || reached[i - 1];
      continue;
    }
    if (part == "**") return std::find(reached.begin(), reached.end() - 1, true) != reached.end() - 1;
    for (size_t i = path.size(); i > 0; --i) reached[i] = reached[i - 1] && fits_wildcards(part, path[i - 1]);
    reached[0] = false;
  }
  return reached.back();
}

// Paperwork, hidden files and folders such as __pycache__ match only a pattern that spells them so.
bool is_passed_over(const Texts& pattern, const Texts& path) {
  constexpr std::array<std::string_view, 6> kNotData = {"README.md",         "config.json",
                                                        "dataset_info.json", "dataset_infos.json",
                                                        "dummy_data.zip",    "dataset_dict.json"};
  const auto hidden = [](const Texts& parts) {
    return std::ranges::count_if(parts, [&](const std::string& part) {
      return (part.starts_with('.') && part != "..") || (part.starts_with("__") && &part != &parts.back());
    });
  };
  return hidden(pattern) != hidden(path) ||
         (std::ranges::count(kNotData, path.back()) > 0 && path.back() != pattern.back());
}

// In a form, @ stands for a split's keyword and # for what separates words.
std::string keyword_glob(std::string_view form, const std::string& keyword) {
  std::string glob;
  for (const char c : form) glob += c == '@' ? keyword : c == '#' ? "[-._ 0-9]" : std::string(1, c);
  return glob;
}

// The files below one folder of a data set.
class ListedFolder {
 public:
  ListedFolder(const FileSizes& files, std::string_view folder) {
    std::string prefix;
    for (const std::string& part : parts_of_pattern(folder)) prefix += part + "/";
    for (const auto& [name, size] : files) {
      if (!name.starts_with(prefix)) continue;
      if (Texts parts = split_at(name.substr(prefix.size()), '/'); !parts.empty())
        files_.emplace_back(name, std::move(parts));
    }
  }

  bool is_empty() const { return files_.empty(); }

  // Sorted by name.
  Texts matches(std::string_view glob) const {
    const Texts pattern = parts_of_pattern(glob);
    Texts names;
    for (const auto& [name, parts] : files_) {
      if (fits_glob(pattern, parts) && !is_passed_over(pattern, parts)) names.push_back(name);
    }
    return names;
  }

  // Where the card does not say: by the shards' names, else by folders', else by files', else all is train.
  std::vector<DatasetSplit> splits_by_name() const {
    std::vector<DatasetSplit> splits = splits_of_shards();
    if (splits.empty()) splits = splits_by_keyword({"**/@/**", "**/@#*/**", "**/*#@/**", "**/*#@#*/**"});
    if (splits.empty()) splits = splits_by_keyword({"**/@#*", "**/*#@#*"});
    if (splits.empty()) splits.push_back({"train", matches("**")});
    return splits;
  }

 private:
  std::vector<DatasetSplit> splits_of_shards() const {
    const std::string ending(kShardEnding);
    std::vector<DatasetSplit> splits;
    for (const std::string& name : matches("data/*" + ending)) {
      const std::string file = Path(name).filename();
      size_t end = 0;
      while (end < file.size() && !fits_wildcards(ending, file.substr(end))) ++end;
      const auto known = std::ranges::find(splits, file.substr(0, end), &DatasetSplit::name);
      DatasetSplit& split =
          known != splits.end() ? *known : splits.emplace_back(DatasetSplit{file.substr(0, end)});
      split.files.push_back(name);
    }
    std::erase_if(splits, [](const DatasetSplit& split) { return split.name.empty(); });
    return splits;
  }

  std::vector<DatasetSplit> splits_by_keyword(const Texts& forms) const {
    std::vector<DatasetSplit> splits;
    for (const std::string_view line :
         {"train training", "validation valid dev val", "test testing eval evaluation"}) {
      const Texts keywords = split_at(line, ' ');
      DatasetSplit split{keywords.front()};
      FileNames seen;
      for (const std::string& keyword : keywords) {
        for (const std::string& form : forms) {
          for (const std::string& name : matches(keyword_glob(form, keyword))) {
            if (seen.insert(name).second) split.files.push_back(name);
          }
        }
      }
      if (!split.files.empty()) splits.push_back(std::move(split));
    }
    return splits;
  }

  std::vector<std::pair<std::string, Texts>> files_;
};

// The Hub's JSON has a number where the card has a name such as 2019.
std::string card_text(const Json& value) {
  if (value.is_string()) return value.get<std::string>();
  return value.is_null() || value.is_structured() ? "" : dump_json(value);
}

class CardConfigs {
 public:
  CardConfigs(std::string repo, const Json& configs) : repo_(std::move(repo)), configs_(configs) {
    if (!configs.is_null() && !configs.is_array()) refuse("`configs` is not a list");
    for (const Json& config : configs) {
      names_.push_back(card_text(member(config, "config_name")));
      if (names_.back().empty()) refuse("one of its `configs` has no `config_name`");
    }
  }

  const Texts& names() const { return names_; }

  std::string default_name() const {
    Texts defaults;
    for (size_t i = 0; i < names_.size(); ++i) {
      const std::string flag = ascii_lower(card_text(member(configs_[i], "default")));
      if (names_.size() == 1 || names_[i] == "default" || flag == "true" || flag == "yes" || flag == "on")
        defaults.push_back(names_[i]);
    }
    if (defaults.size() == 1) return defaults.front();
    fail_input("{0} has several configurations; name one, as in hf://datasets/{0}/{1}. They are {2}", repo_,
               names_.front(), abridged(comma_list(names_), kLongestNameList));
  }

  DatasetLayout layout_of(const std::string& name, const FileSizes& files) const {
    constexpr std::array<std::string_view, 7> kUnderstood = {
        "config_name", "data_files", "data_dir", "default", "description", "version", "features"};
    const Json& config = configs_[static_cast<size_t>(std::ranges::find(names_, name) - names_.begin())];
    const ListedFolder folder(files, card_text(member(config, "data_dir")));
    DatasetLayout layout{splits_of(member(config, "data_files"), folder)};
    for (const auto& [key, value] : config.items()) {
      if (std::ranges::count(kUnderstood, key) == 0) layout.other_options.push_back(key);
    }
    return layout;
  }

 private:
  std::vector<DatasetSplit> splits_of(const Json& data_files, const ListedFolder& folder) const {
    if (data_files.is_null()) return folder.splits_by_name();
    if (!data_files.is_array() || data_files.empty() || !data_files.front().is_object())
      return {split_of("train", data_files, folder)};
    std::vector<DatasetSplit> splits;
    for (const Json& entry : data_files) {
      const std::string name = card_text(member(entry, "split"));
      if (name.empty() || std::ranges::count(splits, name, &DatasetSplit::name) > 0)
        refuse("each entry of `data_files` needs a `split` of its own");
      splits.push_back(split_of(name, member(entry, "path"), folder));
    }
    return splits;
  }

  DatasetSplit split_of(const std::string& name, const Json& paths, const ListedFolder& folder) const {
    DatasetSplit split{name};
    for (const Json& path : paths.is_array() ? paths : Json::array({paths})) {
      const std::string pattern = card_text(path);
      if (pattern.empty()) refuse("`data_files` holds something other than paths");
      const Texts found = folder.matches(pattern);
      if (found.empty() && !has_wildcards(pattern)) split.missing = pattern;
      split.files.insert(split.files.end(), found.begin(), found.end());
    }
    return split;
  }

  [[noreturn]] void refuse(std::string_view fault) const {
    fail_input("the card of {0} is malformed: {1}. Name the files instead, as in 'hf://datasets/{0}/data/*'",
               repo_, fault);
  }

  std::string repo_;
  const Json& configs_;
  Texts names_;
};

}  // namespace

bool needs_card(const DatasetAddress& address, const FileSizes& files) {
  return !files.contains(address.path) && !has_wildcards(address.path) && !address.path.ends_with('/');
}

DatasetLayout dataset_layout(const DatasetAddress& address, const FileSizes& files, const Json& configs) {
  const std::string& path = address.path;
  if (files.contains(path)) return {{DatasetSplit{"", {path}}}};
  if (has_wildcards(path)) {
    const Texts found = ListedFolder(files, "").matches(path);
    if (found.empty()) fail_input("no file of {} matches '{}'", address.repo, path);
    return {{DatasetSplit{"", found}}};
  }
  const CardConfigs card(address.repo, configs);
  if (path.empty() && !card.names().empty()) return card.layout_of(card.default_name(), files);
  if (std::ranges::count(card.names(), path) > 0) return card.layout_of(path, files);
  const ListedFolder folder(files, path);
  if (!folder.is_empty()) return {folder.splits_by_name()};

  std::set<std::string> known(card.names().begin(), card.names().end());
  for (const auto& [name, size] : files) {
    if (!name.starts_with('.')) known.insert(name.substr(0, name.find('/')));
  }
  fail_input("{} has no configuration, file or folder '{}'; it has {}", address.repo, path,
             abridged(comma_list({known.begin(), known.end()}), kLongestNameList));
}

}  // namespace shoal
