// Tab completion. A shell's script only asks `shoal __complete WORD...`, so it never falls behind the
// program.
#pragma once

#include "shoal/cli/commands.h"

namespace shoal {

constexpr std::string_view kCompletionShells = "bash|zsh|fish";
constexpr std::string_view kCompletionRequest = "__complete";

// What may stand for the last of the words after the program's name, which is the part before the cursor.
// The first line is "files" if a path may, and otherwise "words". Each other line is a word, and perhaps a
// tab and what it means. For "--flag=val", the words are the values alone.
std::string completions(std::span<const Command> commands, std::span<const std::string> words);

}  // namespace shoal
