#include "shoal/cli/completion.h"

#include <algorithm>
#include <array>
#include <utility>

#include "shoal/base/strings.h"
#include "shoal/cli/arguments.h"

namespace shoal {
namespace {

// The words that go on from what is typed.
class Offers {
 public:
  explicit Offers(std::string typed) : typed_(std::move(typed)) {}

  void add(const std::string& word, std::string_view meaning = "") {
    if (!word.starts_with(typed_) || std::ranges::count(words_, word) > 0) return;
    words_.push_back(word);
    meaning = meaning.substr(0, std::min(meaning.find(" (default"), meaning.find("; ")));
    lines_ += word + (meaning.empty() ? "" : "\t") + std::string(meaning) + "\n";
  }

  // Of a switch's two forms, the one that does nothing by default waits until "--no" is typed.
  void add_names_of(const Flag& flag) {
    for (const std::string& name : flag.names) {
      const bool is_shown = flag.heading.find(name) != std::string::npos;
      if (name.starts_with("--") && (is_shown || typed_.starts_with("--no")))
        add(name, is_shown ? flag.help : "");
    }
  }

  void add_values_of(const Flag& flag) {
    constexpr std::array<std::string_view, 7> kPathNames = {"PATH", "FILE",  "FOLDER",  "DIR",
                                                            "RUN",  "MODEL", "TEMPLATE"};
    const std::string& value = flag.value.empty() ? flag.names.front() : flag.value;
    has_files_ =
        std::ranges::any_of(kPathNames, [&](std::string_view name) { return value.starts_with(name); });
    if (value.find('|') == std::string::npos) return;
    // In "[PATTERN=]off|light|full,...", the words in lower case are to be typed as they are.
    for (const std::string& choice :
         split_at(value.substr(0, value.find(',')).substr(value.find(']') + 1), '|')) {
      if (choice == ascii_lower(choice)) add(choice);
    }
  }

  std::string text() const { return (has_files_ ? "files\n" : "words\n") + lines_; }

 private:
  std::string typed_;
  std::vector<std::string> words_;
  std::string lines_;
  bool has_files_ = false;
};

const Flag* flag_typed_as(const std::vector<Flag>& flags, std::string_view word) {
  const auto found = std::ranges::find_if(flags, [&](const Flag& flag) {
    return !flag.is_positional() && std::ranges::count(flag.names, word) > 0;
  });
  return found == flags.end() ? nullptr : &*found;
}

// `before` are the words between the command's name and the one being typed.
std::string argument_completions(const Command& command, std::span<const std::string> before,
                                 const std::string& typed) {
  const std::vector<Flag> flags = command_flags(command);
  const Flag* open = nullptr;  // the flag that waits for its value
  size_t positionals = 0;
  bool takes_flags = true;
  for (const std::string& word : before) {
    if (std::exchange(open, nullptr) != nullptr) continue;
    if (!takes_flags || word.size() < 2 || !word.starts_with('-')) {
      ++positionals;
    } else if (const Flag* flag = flag_typed_as(flags, word); flag != nullptr && !flag->value.empty()) {
      open = flag;
    } else {
      takes_flags = word != "--";
    }
  }
  const bool is_flag = open == nullptr && takes_flags && typed.starts_with('-');
  const size_t equals = is_flag ? typed.find('=') : std::string::npos;
  if (equals != std::string::npos) open = flag_typed_as(flags, typed.substr(0, equals));
  Offers offers(equals == std::string::npos ? typed : typed.substr(equals + 1));

  std::vector<Flag> places;
  std::ranges::copy_if(flags, std::back_inserter(places), &Flag::is_positional);
  if (command.usage.ends_with("...")) positionals = std::min(positionals, places.size() - 1);
  if (open == nullptr && !is_flag && positionals < places.size()) open = &places[positionals];
  if (open != nullptr) {
    offers.add_values_of(*open);
  } else if (takes_flags && equals == std::string::npos) {
    for (const Flag& flag : flags) offers.add_names_of(flag);
  }
  return offers.text();
}

}  // namespace

std::string completions(std::span<const Command> commands, std::span<const std::string> words) {
  const std::string typed = words.empty() ? "" : words.back();
  std::span<const std::string> before = words.first(words.size() - (words.empty() ? 0 : 1));
  const bool asks_help = !before.empty() && before.front() == "help";
  if (asks_help) before = before.subspan(1);
  Offers offers(typed);
  for (const Command& command : commands) {
    const std::vector<std::string> name = split_at(command.name, ' ');
    const size_t known = std::min(name.size(), before.size());
    if (!std::ranges::equal(before.first(known), std::span(name).first(known))) continue;
    if (known < name.size()) {
      offers.add(name[known], command.summary);
    } else if (!asks_help) {
      return argument_completions(command, before.subspan(known), typed);
    }
  }
  if (words.size() <= 1 && typed.starts_with('-')) {
    offers.add("--help", "List the commands");
    offers.add("--version", "Show the version");
  }
  return offers.text();
}

}  // namespace shoal
