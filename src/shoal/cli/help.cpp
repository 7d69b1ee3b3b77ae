#include "shoal/cli/help.h"

#include <algorithm>

#include "shoal/base/error.h"
#include "shoal/base/strings.h"
#include "shoal/cli/arguments.h"
#include "shoal/cli/printable.h"

namespace shoal {
namespace {

constexpr int kHelpIndent = 28;
constexpr int kMostHelpColumns = 110;

// Takes the command's everyday flags out of `flags`, in the order in which it names them.
std::vector<Flag> take_everyday(const Command& command, std::vector<Flag>& flags) {
  std::vector<Flag> everyday;
  std::ranges::copy_if(flags, std::back_inserter(everyday), &Flag::is_positional);
  std::erase_if(flags, [](const Flag& flag) { return flag.is_positional(); });
  for (const std::string& name : split_at(command.everyday, ' ')) {
    const auto found = std::ranges::find_if(
        flags, [&](const Flag& flag) { return std::ranges::count(flag.names, "--" + name) > 0; });
    if (found == flags.end()) fail("'shoal {}' has no everyday flag --{}", command.name, name);
    everyday.push_back(std::move(*found));
    flags.erase(found);
  }
  return everyday;
}

std::string flags_in_groups(const std::vector<Flag>& flags, const Stream& out) {
  const int columns = std::min(out.columns(), kMostHelpColumns);
  std::vector<std::string> groups;
  for (const Flag& flag : flags) {
    if (std::ranges::count(groups, flag.group) == 0) groups.push_back(flag.group);
  }
  if (std::erase(groups, "General") > 0) groups.emplace_back("General");
  std::string text;
  for (const std::string& group : groups) {
    text += "\n" + out.styled(Style::bold, group) + "\n";
    for (const Flag& flag : flags) {
      if (flag.group != group) continue;
      const std::string name = "  " + flag.heading;
      text += name.size() + 2 > kHelpIndent ? name + "\n" + std::string(kHelpIndent, ' ')
                                            : fmt::format("{:<{}}", name, kHelpIndent);
      text += wrapped(flag.help, kHelpIndent, columns) + "\n";
    }
  }
  return text;
}

}  // namespace

std::string command_help(const Command& command) {
  const Stream out = Stream::output();
  const std::string head =
      fmt::format("{}.\n\n{} shoal {} {}{}[FLAGS]\n{} {}\n", command.summary,
                  out.styled(Style::bold, "Usage:"), command.name, command.usage,
                  command.usage.empty() ? "" : " ", out.styled(Style::bold, "Example:"), command.example);
  std::vector<Flag> flags = command_flags(command);
  if (command.everyday.empty()) return head + flags_in_groups(flags, out);
  const std::vector<Flag> everyday = take_everyday(command, flags);
  return fmt::format("{}\n{}\n{}\n{}\n{}", head, out.styled(Style::bold, "EVERYDAY FLAGS"),
                     flags_in_groups(everyday, out), out.styled(Style::bold, "OTHER FLAGS"),
                     flags_in_groups(flags, out));
}

}  // namespace shoal
