#include "shoal/data/readers/columns.h"

#include <algorithm>
#include <array>

#include "shoal/base/json.h"
#include "shoal/base/wording.h"
#include "shoal/data/readers/names.h"

namespace shoal {
namespace {

// Columns that rows/ reads, or takes as a sign of a second reading, and that never make a row by themselves.
// clang-format off
constexpr auto kSideColumns = std::to_array<std::string_view>({
    "response", "solution", "system_prompt", "system_message", "chat_template_kwargs",
    "preferred_output", "non_preferred_output", "reward_columns",
    "context", "contexts", "passage", "passages", "paragraph", "article", "story", "document", "documents",
    "schema", "table",
    "choices", "options", "a", "b", "c", "d", "e",
    "option_a", "option_b", "option_c", "option_d", "option_e",
    "choice_a", "choice_b", "choice_c", "choice_d", "choice_e",
    "label", "kto_tag", "desirable", "is_correct", "correct",
    "attention_mask", "assistant_masks", "assistant_mask", "completion_mask", "loss_mask",
    "label_text", "class", "intent", "target", "sentiment", "emotion", "summary", "translation"});
// clang-format on

// The index of the column that `source` means, or the number of columns.
size_t find_source_column(const std::vector<std::string>& names, const std::vector<std::string>& folded_names,
                          const std::string& source, const std::string& folded_source,
                          const std::string& place) {
  const auto match = std::ranges::find(folded_names, folded_source);
  if (match == folded_names.end()) return names.size();
  if (const auto exact = std::ranges::find(names, source); exact != names.end()) return exact - names.begin();
  if (std::ranges::count(folded_names, folded_source) > 1) {
    throw BadRow(fmt::format("{}: several columns could be '{}'; choose one by its exact name with --columns",
                             place, source));
  }
  return match - folded_names.begin();
}

}  // namespace

std::vector<std::string> standard_columns() {
  std::vector<std::string> names = {
      "text",          "prompt", "completion",  "messages",       "tools",
      "conversations", "system", "instruction", "input",          "output",
      "input_ids",     "labels", "functions",   "history",        "question",
      "answer",        "chosen", "rejected",    "target_message", "target_message_match_rules"};
  names.insert(names.end(), kSideColumns.begin(), kSideColumns.end());
  return names;
}

std::vector<ColumnRename> parse_column_renames(std::string_view text,
                                               const std::vector<std::string>& standard) {
  std::vector<ColumnRename> renames;
  while (!strip_blanks(text).empty()) {
    const std::string_view pair = text.substr(0, text.find(','));
    text.remove_prefix(std::min(pair.size() + 1, text.size()));
    const size_t equals = pair.find('=');
    if (equals == std::string_view::npos) {
      fail_input("--columns takes pairs such as prompt=question,completion=answer, not '{}'", pair);
    }
    const std::string target = fold_name(pair.substr(0, equals));
    const std::string source(strip_blanks(pair.substr(equals + 1)));
    if (std::ranges::count(standard, target) == 0) {
      if (std::ranges::count(standard, fold_name(source)) > 0) {
        fail_input("--columns: the standard name comes first; write {}={}", fold_name(source), target);
      }
      fail_input(
          "--columns: '{}' is not a column that shoal reads, such as prompt, completion, messages or text{}",
          target, did_you_mean(target, standard));
    }
    if (std::ranges::count(renames, target, &ColumnRename::target) > 0) {
      fail_input("--columns names '{}' twice", target);
    }
    if (!source.empty()) renames.push_back({target, source});
  }
  return renames;
}

ColumnMap::ColumnMap(const ReaderOptions& options) : keeps_others_(options.keeps_others) {
  for (const ColumnRename& rename : options.renames) {
    rules_.push_back({rename.target, rename.source, fold_name(rename.source), true});
  }
  for (const std::string& name : options.wanted) {
    const std::string folded = fold_name(name);
    const auto overrides = [&](const Rule& rule) {
      return rule.target == name || rule.folded_source == folded;
    };
    if (std::ranges::none_of(rules_, overrides)) rules_.push_back({name, name, folded, false});
  }
}

bool ColumnMap::wants(std::string_view name) const {
  return std::ranges::count(rules_, fold_name(name), &Rule::folded_source) > 0;
}

bool ColumnMap::marks_a_row(std::string_view name) const {
  const auto rule = std::ranges::find(rules_, fold_name(name), &Rule::folded_source);
  return rule != rules_.end() && (rule->required || std::ranges::count(kSideColumns, rule->target) == 0);
}

bool ColumnMap::takes_list(std::string_view name) const {
  constexpr auto kLists = std::to_array<std::string_view>(
      {"messages", "tools", "functions", "history", "conversations", "input_ids", "labels", "attention_mask",
       "assistant_masks", "assistant_mask", "completion_mask", "loss_mask"});
  const auto rule = std::ranges::find(rules_, fold_name(name), &Rule::folded_source);
  return rule != rules_.end() && std::ranges::count(kLists, rule->target) > 0;
}

Json ColumnMap::rename(Json row, const std::string& place) const {
  std::vector<std::string> names;
  std::vector<std::string> folded_names;
  std::vector<Json*> values;
  for (auto& [name, value] : row.get_ref<Json::object_t&>()) {
    names.push_back(name);
    folded_names.push_back(fold_name(name));
    values.push_back(&value);
  }

  std::vector<std::vector<const Rule*>> rules_of(names.size());
  for (const Rule& rule : rules_) {
    const size_t column = find_source_column(names, folded_names, rule.source, rule.folded_source, place);
    if (column < names.size()) {
      rules_of[column].push_back(&rule);
    } else if (rule.required) {
      throw BadRow(fmt::format("{}: --columns names '{}', but the columns here are {:.300}{}", place,
                               rule.source, comma_list(names), did_you_mean(rule.source, names)));
    }
  }

  Json renamed = Json::object();
  // Growing an ordered object would copy its values.
  renamed.get_ref<Json::object_t&>().reserve(names.size() + rules_.size());
  for (size_t column = 0; column < names.size(); ++column) {
    const std::vector<const Rule*>& rules = rules_of[column];
    if (rules.empty()) {
      const bool is_replaced = std::ranges::count(rules_, names[column], &Rule::target) > 0;
      renamed.emplace(names[column] + (is_replaced ? " (the file's own)" : ""), std::move(*values[column]));
      continue;
    }
    if (rules.back()->target == "text" && values[column]->is_number())
      *values[column] = values[column]->dump();
    for (size_t i = 0; i + 1 < rules.size(); ++i) renamed[rules[i]->target] = *values[column];
    renamed[rules.back()->target] = std::move(*values[column]);
  }
  return renamed;
}

}  // namespace shoal
